// Serves several chats at once. They share a system prompt, which is run only once.
// usage: example_chat_server FOLDER, for models/cached_decoder.onnx compiled with its state.

#include <algorithm>
#include <future>
#include <iostream>

#include <memplan/session.h>

namespace {

using Tokens = std::vector<std::int64_t>;

constexpr int kChats = 4;
constexpr int kReplyLength = 5;

// Adds the tokens to the conversation, and returns the likeliest next one.
std::int64_t step(const memplan::Session& session, const memplan::State& state,
                  const Tokens& tokens) {
  const auto outputs =
      session
          .run({{"tokens", memplan::DatumType::kInt64, {1, std::ssize(tokens)}, tokens.data()}},
               {.state = state})
          .value();
  const std::int64_t vocabulary = outputs.front().shape().back();
  const float* last = outputs.front().data_as<float>() + (std::ssize(tokens) - 1) * vocabulary;
  return std::max_element(last, last + vocabulary) - last;
}

Tokens reply(const memplan::Session& session, const memplan::State& state, const Tokens& message) {
  Tokens answer = {step(session, state, message)};
  while (std::ssize(answer) < kReplyLength) answer.push_back(step(session, state, {answer.back()}));
  return answer;
}

// The user sends a message, and then edits it. Returns both replies.
Tokens chat(const memplan::Session& session, const memplan::State& shared,
            std::int64_t prompt_length, std::int64_t user) {
  const memplan::State state = shared.copy().value();
  Tokens replies = reply(session, state, {user, 7, 9});
  if (const absl::Status status = state.truncate(prompt_length); !status.ok())
    throw std::runtime_error(status.ToString());
  std::ranges::copy(reply(session, state, {user, 8}), std::back_inserter(replies));
  return replies;
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  const memplan::MemoryBudget budget(std::int64_t{4} << 20);
  const auto session = memplan::Session::create(argv[1], {.budget = budget}).value();
  const Tokens system_prompt = {3, 1, 4, 1, 5, 9};
  const memplan::State shared = session.new_state().value();
  step(session, shared, system_prompt);

  std::vector<std::future<Tokens>> chats;
  chats.reserve(kChats);
  for (std::int64_t user = 0; user < kChats; ++user)
    chats.push_back(
        std::async(std::launch::async, chat, session, shared, std::ssize(system_prompt), user));
  for (std::future<Tokens>& replies : chats) {
    for (const std::int64_t token : replies.get()) std::cout << token << " ";
    std::cout << "\n";
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
