/* ONNX Runtime's own C API, with its sessions served from plans. See docs/any-language.md. */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct OrtApi;
struct OrtApiBase;

/* Use it in place of `base->GetApi(version)`, where `base` is OrtGetApiBase(). It gives ONNX
 * Runtime's own table if memplan is off, or does not know that release. */
const struct OrtApi* memplan_ort_api(const struct OrtApiBase* base, uint32_t version);

#ifdef __cplusplus
}
#endif
