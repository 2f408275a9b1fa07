// How a process tells `memplan exec` that a session has been reached. It is a datagram to a socket
// without a file, so that it needs no writable folder, and outlives closed descriptors.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "schema/base/descriptor.h"
#include "schema/base/variables.h"

namespace memplan {

inline constexpr const char* kExecNotice = "MEMPLAN_EXEC";  // The socket's name.

// `attach` is bind or connect. There is none if that fails.
inline Descriptor exec_notice_socket(const std::string& name, decltype(&connect) attach) {
  sockaddr_un address{AF_UNIX};
  name.copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  Descriptor made(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const bool is_attached =
      attach(made.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0;
  return is_attached ? std::move(made) : Descriptor();
}

inline void tell_exec_of_a_session() {
  if (const std::string name = variable_or(kExecNotice, ""); !name.empty())
    send(exec_notice_socket(name, connect).get(), "", 1, MSG_NOSIGNAL);
}

}  // namespace memplan
