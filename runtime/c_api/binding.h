/* The steps of memplan_inference_*, for a binding that has a stock session of its own, as Python's
 * has. They are no part of the lasting interface. MEMPLAN_UNIMPLEMENTED says that stock must serve,
 * and why.
 */
#pragma once

#include <memplan/c_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using, readability-identifier-naming): this is C. */

typedef struct memplan_ledger memplan_ledger;
typedef struct memplan_place memplan_place; /* A path, which is good until this is freed. */
typedef struct memplan_pause memplan_pause;

typedef struct memplan_binding_info {
  size_t struct_size;
  int64_t is_small;     /* Stock is then opened at once, and serves the small requests. */
  int64_t is_unchanged; /* Whether the model's file still is as it was read. */
} memplan_binding_info;

/* Every session has one, also if only stock serves it. The path is null for a model in memory. */
memplan_status* memplan_binding_open_ledger(const char* model_path, memplan_ledger** ledger);
memplan_status* memplan_binding_count_stock_run(const memplan_ledger* ledger, const char* reason);
memplan_status* memplan_binding_describe_ledger(const memplan_ledger* ledger,
                                                memplan_inference_info* info);

/* It compiles nothing yet. */
memplan_status* memplan_binding_create(const char* model_path,
                                       const memplan_inference_options* options,
                                       const memplan_ledger* ledger,
                                       memplan_inference_session** session);
memplan_status* memplan_binding_describe(const memplan_inference_session* session,
                                         memplan_binding_info* info);
/* A folder with models that have only the inputs and outputs. */
memplan_status* memplan_binding_find_interface(const memplan_inference_session* session,
                                               memplan_place** folder);
/* A file with the model as it was read. */
memplan_status* memplan_binding_find_model(const memplan_inference_session* session,
                                           memplan_place** file);
memplan_status* memplan_binding_path_of(const memplan_place* place, const char** path);
/* If the bill is over `memory`, `missed` gets its total and that limit. */
memplan_status* memplan_binding_start(const memplan_inference_session* session,
                                      const memplan_cancellation* cancellation, int64_t* missed);
/* Fails if such a request is known to be too small. It reads only the inputs' names and shapes. */
memplan_status* memplan_binding_check_size(const memplan_inference_session* session,
                                           const memplan_input* inputs, size_t input_count);
/* Unless it `may_prepare`, it gives MEMPLAN_UNAVAILABLE where it would open something, or wait.
 * MEMPLAN_ABORTED is stock's own error, with its code and a space in front of its message. */
memplan_status* memplan_binding_run(const memplan_inference_session* session, int64_t may_prepare,
                                    const char* const* input_names, const memplan_value* inputs,
                                    size_t input_count, const char* const* output_names,
                                    size_t output_count, const memplan_run_options* options,
                                    const memplan_value** outputs, memplan_results** results);
/* NULL if there is none. */
memplan_status* memplan_binding_take_warning(const memplan_inference_session* session);
/* No session is opened until this thread frees the handle. */
memplan_status* memplan_binding_pause_opening(memplan_pause** pause);

/* NOLINTEND(modernize-use-using, readability-identifier-naming) */

#ifdef __cplusplus
}
#endif
