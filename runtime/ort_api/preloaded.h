// What the small library that answers OrtGetApiBase and libmemplan ask of each other.
#pragma once

#include <onnxruntime_c_api.h>

#include <memplan/ort_api.h>

extern "C" {

// Of libmemplan, for the functions outside the table that add a provider. The first gives the
// handle of the library that has made the options, or null.
void* memplan_ort_library_of(const OrtSessionOptions* options);
void memplan_ort_note_provider(const OrtSessionOptions* options, const char* provider,
                               int argument);

// Of the small library: the real one behind a base that it has given out.
const OrtApiBase* memplan_stock_api_base(const OrtApiBase* base);
}
