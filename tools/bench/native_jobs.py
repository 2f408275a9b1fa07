"""Libraries whose C++ core has its own ONNX Runtime: native_jobs.py JOB FOLDER.

It does the job at its start and for each line that it reads, and prints the values each time.
"""

import importlib
import itertools
import json
import sys
from collections.abc import Callable

Work = Callable[[], list[float]]

PHONEMES = "ə sˈɜːvɚ ðæt nˈoʊz ðə sˈaɪz ʌv ˈɛvɹi tˈɛnsɚ kæn lˈeɪ ðɛm ˈaʊt ɪn wˈʌn blˈɑːk, "  # noqa: RUF001
PROMPT = "Explain why a server's memory must be provisioned for its worst moment. "
NEW_TOKENS = 64


def sherpa(folder: str) -> Work:
    library = importlib.import_module("sherpa_onnx")
    voice = library.OfflineTtsVitsModelConfig(
        model=f"{folder}/model.onnx", tokens=f"{folder}/tokens.txt", noise_scale=0, noise_scale_w=0
    )
    model = library.OfflineTtsModelConfig(vits=voice, num_threads=1)
    speaker = library.OfflineTts(library.OfflineTtsConfig(model=model))
    sentence = library.GenerationConfig()
    sentence.phoneme_codepoints = [list(map(ord, PHONEMES * 4))]
    return lambda: list(speaker.generate("text", sentence).samples[::100])


def genai(folder: str) -> Work:
    library = importlib.import_module("onnxruntime_genai")
    model = library.Model(folder)
    prompt = library.Tokenizer(model).encode(PROMPT * 30)

    def answer() -> list[float]:
        search, length = library.GeneratorParams(model), len(prompt) + NEW_TOKENS
        search.set_search_options(do_sample=False, min_length=length, max_length=length)
        generator = library.Generator(model, search)
        generator.append_tokens(prompt)
        while not generator.is_done():
            generator.generate_next_token()
        return list(generator.get_sequence(0).tolist())

    return answer


if __name__ == "__main__":
    work = {"sherpa": sherpa, "genai": genai}[sys.argv[1]](sys.argv[2])
    for _ in itertools.chain([""], sys.stdin):
        print(json.dumps(work()), flush=True)
