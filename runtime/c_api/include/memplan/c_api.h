/* The runtime for C, and for any language that can call C. docs/c-and-python.md is the manual.
 *
 * - A function that can fail returns NULL on success, and otherwise a status to free. Its results
 *   are then left as they were.
 * - Every handle is freed with memplan_free, in any order: each keeps alive what it needs. A null,
 *   freed or mistaken handle is an error. Handles are thread-safe, except that one must not be
 *   freed while another thread passes it to a call.
 * - A struct that starts with `struct_size` may grow. Zero it and set that field, as MEMPLAN_INIT
 *   does. Zero is the default of every option, and a null pointer stands for all defaults.
 * - A `stream` is a cudaStream_t, which the host ignores. A `dtype` is ONNX's TensorProto.DataType.
 * - A `device` is "cpu", "cuda" or "cuda:1". The default is the current CUDA device.
 * - `features` is a list such as "views,inplace", or "all". The entry "inplace=my.domain:Op" adds
 *   an operator to a feature's standard ones.
 */
#ifndef MEMPLAN_C_API_H
#define MEMPLAN_C_API_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using, readability-identifier-naming): this is C. */

#define MEMPLAN_ABI_VERSION 1
#define MEMPLAN_INIT(type) {.struct_size = sizeof(type)}

typedef struct memplan_status memplan_status;
typedef struct memplan_plan memplan_plan;
typedef struct memplan_budget memplan_budget;
typedef struct memplan_tensor memplan_tensor;
typedef struct memplan_pool memplan_pool;
typedef struct memplan_arena_set memplan_arena_set;
typedef struct memplan_lease memplan_lease;
typedef struct memplan_named_pool memplan_named_pool;
typedef struct memplan_tensor_pool memplan_tensor_pool;
typedef struct memplan_optimizer memplan_optimizer;
typedef struct memplan_state memplan_state;
typedef struct memplan_state_run memplan_state_run;
typedef struct memplan_session memplan_session;
typedef struct memplan_inference_session memplan_inference_session;
typedef struct memplan_cancellation memplan_cancellation;
typedef struct memplan_results memplan_results;
typedef struct memplan_ort_arena memplan_ort_arena;
typedef struct memplan_ort_model memplan_ort_model;
typedef struct memplan_ort_run memplan_ort_run;
struct DLManagedTensorVersioned;
struct OrtApiBase;

/* Numbered as in gRPC and Abseil, whose other codes may occur too. */
enum {
  MEMPLAN_OK = 0,
  MEMPLAN_CANCELLED = 1,
  MEMPLAN_INVALID_ARGUMENT = 3,
  MEMPLAN_DEADLINE_EXCEEDED = 4,
  MEMPLAN_NOT_FOUND = 5,
  MEMPLAN_ALREADY_EXISTS = 6,
  MEMPLAN_RESOURCE_EXHAUSTED = 8,
  MEMPLAN_FAILED_PRECONDITION = 9,
  MEMPLAN_ABORTED = 10,
  MEMPLAN_OUT_OF_RANGE = 11,
  MEMPLAN_UNIMPLEMENTED = 12,
  MEMPLAN_INTERNAL = 13,
  MEMPLAN_UNAVAILABLE = 14,
  MEMPLAN_DATA_LOSS = 15
};

const char* memplan_version(void); /* The release, such as "1.2.3". */
/* The library's MEMPLAN_ABI_VERSION. It serves programs built with that or a lower one. */
int32_t memplan_abi_version(void);

int32_t memplan_status_code(const memplan_status* status);
const char* memplan_status_message(const memplan_status* status); /* Lasts until it is freed. */
/* Does nothing for NULL. Returns MEMPLAN_INVALID_ARGUMENT for what is not a live handle. */
int32_t memplan_free(void* handle);

const char* memplan_dtype_name(int32_t dtype); /* "float32" and so on; NULL past the last type. */

/* Plans. A handle stands for one profile of a plan: the first, unless another was chosen. What the
 * pointers in a description lead to lasts as long as the handle. */

typedef struct memplan_dim {
  const char* name;
  int64_t size;
} memplan_dim;

typedef struct memplan_plan_info {
  size_t struct_size;
  uint64_t fingerprint;
  int64_t alignment;
  int64_t arena_bytes;
  int64_t profile_count;
  int64_t dim_count;
  int64_t tensor_count;
  int64_t node_count;
  const int64_t* order; /* Every node, in the order to run them. */
  int64_t stage_count;
} memplan_plan_info;

typedef struct memplan_dim_info {
  size_t struct_size;
  const char* name;
  int64_t min;
  int64_t max;
  const char* expression; /* Empty unless the dim follows from others. */
} memplan_dim_info;

enum { MEMPLAN_RUN, MEMPLAN_SKIP, MEMPLAN_FOLDED };

typedef struct memplan_node_info {
  size_t struct_size;
  const char* name;
  const char* op;
  int64_t action;
  const int64_t* inputs; /* Tensors; -1 for an absent one. */
  int64_t input_count;
  const int64_t* outputs;
  int64_t output_count;
  const int64_t* inputs_in_place; /* Indices of the Concat inputs that need no copy. */
  int64_t in_place_count;
} memplan_node_info;

enum { MEMPLAN_ARENA, MEMPLAN_EXTERNAL, MEMPLAN_CONSTANT, MEMPLAN_DYNAMIC };
enum { MEMPLAN_NOT_SHARED, MEMPLAN_VIEW, MEMPLAN_IN_PLACE };
enum { MEMPLAN_GRAPH_INPUT, MEMPLAN_INITIALIZER, MEMPLAN_NODE_OUTPUT };

typedef struct memplan_slot_info {
  size_t struct_size;
  const char* name;
  int32_t origin;
  int32_t is_graph_output;
  int32_t dtype;
  int32_t is_exact; /* If not, `shape` and `bytes` are upper bounds, or unknown. */
  const int64_t* shape;
  int64_t rank; /* -1 if unknown. */
  int64_t bytes;
  int64_t offset;
  int32_t placement;
  int32_t sharing;
  int64_t alias_of;
  int64_t value_count; /* -1 unless the plan has its contents; see memplan_plan_values. */
} memplan_slot_info;

memplan_status* memplan_plan_load(const char* path, memplan_plan** plan);
memplan_status* memplan_plan_parse(const void* bytes, size_t size, memplan_plan** plan);
memplan_status* memplan_plan_profile(const memplan_plan* plan, int64_t index,
                                     memplan_plan** profile);
/* One of the profile's stages, as a plan of its own. */
memplan_status* memplan_plan_stage(const memplan_plan* plan, int64_t index, memplan_plan** stage);
/* The plan at these sizes alone. It shares the plan, and takes microseconds. */
memplan_status* memplan_plan_resolve(const memplan_plan* plan, const memplan_dim* dims,
                                     size_t dim_count, memplan_plan** resolved);
memplan_status* memplan_plan_describe(const memplan_plan* plan, memplan_plan_info* info);
memplan_status* memplan_plan_dim(const memplan_plan* plan, int64_t index, memplan_dim_info* info);
memplan_status* memplan_plan_node(const memplan_plan* plan, int64_t node, memplan_node_info* info);
memplan_status* memplan_plan_slot(const memplan_plan* plan, int64_t tensor,
                                  memplan_slot_info* info);
memplan_status* memplan_plan_find(const memplan_plan* plan, const char* name, int64_t* tensor);
/* Copies the contents of shape arithmetic in a resolved plan, so that its node need not run. */
memplan_status* memplan_plan_values(const memplan_plan* plan, int64_t tensor, int64_t* values,
                                    size_t capacity);

/* Budgets: a hard limit on what any number of arenas and pools hold together. */

memplan_status* memplan_budget_create(int64_t limit_bytes, memplan_budget** budget);
/* The weights of sessions count under this one too, and idle sessions give way to others. */
memplan_status* memplan_budget_create_covering_weights(int64_t limit_bytes,
                                                       memplan_budget** budget);
memplan_status* memplan_budget_held_bytes(const memplan_budget* budget, int64_t* bytes);

/* Tensors. Each keeps its memory from being freed or given to another owner. */

typedef struct memplan_tensor_info {
  size_t struct_size;
  void* data;
  int64_t bytes;
  const int64_t* shape;
  int64_t rank;
  int32_t dtype;
  int32_t cuda_device; /* -1 on the host. */
} memplan_tensor_info;

#define MEMPLAN_NO_STREAM ((void*)(intptr_t)-1)

memplan_status* memplan_tensor_describe(const memplan_tensor* tensor, memplan_tensor_info* info);
/* Keeps the memory until the work now queued on `stream` has run, or its graph is destroyed. */
memplan_status* memplan_tensor_hold_until_done(const memplan_tensor* tensor, void* stream);
/* Exports without a copy, for use on `stream`; the memory lives until the result's deleter is
 * called. If the tensor was taken on another stream, `stream` is made to wait for that one, and the
 * deleter waits for the work on `stream`. With MEMPLAN_NO_STREAM both are up to the caller. */
memplan_status* memplan_tensor_to_dlpack(const memplan_tensor* tensor, void* stream,
                                         struct DLManagedTensorVersioned** result);

/* One arena, laid out by a plan: DeviceMemoryPool. */

typedef struct memplan_pool_options {
  size_t struct_size;
  const char* device;
  const char* features;
  const memplan_budget* budget;
  uint64_t expected_fingerprint;
  void* adopt; /* The caller's memory, in place of an allocation. It must outlive every tensor. */
  int64_t adopt_bytes;
  int64_t checked;
} memplan_pool_options;

/* Of a pool, or of a set, which alone has the fields from `acquisitions` on. */
typedef struct memplan_arena_stats {
  size_t struct_size;
  int64_t arena_bytes;
  int64_t fallback_allocations;
  int64_t fallback_peak_bytes;
  int64_t acquisitions;
  int64_t waits;
  int64_t timeouts;
  int64_t nanoseconds_waited;
  int64_t leased;
  int64_t peak_leased;
  int64_t leased_bytes;
  int64_t peak_leased_bytes;
} memplan_arena_stats;

#define MEMPLAN_PLANNED_SHAPE (-1)
#define MEMPLAN_END_OF_RUN (-1)

memplan_status* memplan_pool_from_plan(const memplan_plan* plan,
                                       const memplan_pool_options* options, memplan_pool** pool);
/* The same arena under the smallest profile that contains the sizes. */
memplan_status* memplan_pool_for_dims(const memplan_pool* pool, const memplan_dim* dims,
                                      size_t dim_count, memplan_pool** chosen);
/* The plan as the pool lays it out; resolved if the pool is from a lease by size. */
memplan_status* memplan_pool_plan(const memplan_pool* pool, memplan_plan** plan);
/* A view in the arena, or fallback memory if the tensor is dynamic. A `dtype` of 0, or a `rank` of
 * MEMPLAN_PLANNED_SHAPE, takes the plan's. A null `stream` is that of the pool's lease, if any. */
memplan_status* memplan_pool_tensor(const memplan_pool* pool, int64_t tensor, int32_t dtype,
                                    const int64_t* shape, int64_t rank, void* stream,
                                    memplan_tensor** result);
/* For hot loops: the same size check, and a pointer that is valid while the arena is. */
memplan_status* memplan_pool_address_for_node(const memplan_pool* pool, int64_t node,
                                              int32_t output, int32_t dtype, const int64_t* shape,
                                              int64_t rank, void** address);
memplan_status* memplan_pool_workspace_for_node(const memplan_pool* pool, int64_t node,
                                                memplan_tensor** result);
/* For checked mode: before each node, and with MEMPLAN_END_OF_RUN after the last. */
memplan_status* memplan_pool_begin_step(const memplan_pool* pool, int64_t node, void* stream);
memplan_status* memplan_pool_hold_until_done(const memplan_pool* pool, void* stream);
memplan_status* memplan_pool_stats(const memplan_pool* pool, memplan_arena_stats* stats);

/* Arenas that requests and models share: ArenaSet. */

typedef struct memplan_arena_set_options {
  size_t struct_size;
  const char* device;
  const char* features;
  const memplan_budget* budget;
  int64_t arenas; /* 1 by default. */
  int64_t min_block_bytes;
  int64_t checked;
  int64_t keeps_idle_memory; /* By default the host gets idle pages back within two seconds. */
} memplan_arena_set_options;

#define MEMPLAN_FOREVER (-1.0)

memplan_status* memplan_arena_set_create(const memplan_plan* const* plans, size_t plan_count,
                                         const memplan_arena_set_options* options,
                                         memplan_arena_set** set);
/* These wait their turn for up to `timeout_seconds`: for a whole arena, or for what plan number
 * `model` needs at the sizes. The bytes go to another request once the lease and its pools and
 * tensors are freed, and the work on `stream` has run. */
memplan_status* memplan_arena_set_acquire(const memplan_arena_set* set, void* stream,
                                          double timeout_seconds, memplan_lease** lease);
memplan_status* memplan_arena_set_acquire_for(const memplan_arena_set* set, size_t model,
                                              const memplan_dim* dims, size_t dim_count,
                                              void* stream, double timeout_seconds,
                                              memplan_lease** lease);
memplan_status* memplan_arena_set_stats(const memplan_arena_set* set, memplan_arena_stats* stats);
/* Gives idle memory back to the device now. */
memplan_status* memplan_arena_set_trim(const memplan_arena_set* set);
memplan_status* memplan_lease_pool(const memplan_lease* lease, size_t model,
                                   const memplan_dim* dims, size_t dim_count, memplan_pool** pool);
memplan_status* memplan_lease_block(const memplan_lease* lease, void** data, int64_t* bytes,
                                    int64_t* arena_index);

/* Pools for tensors outside the graph. A freed tensor goes back on the stream it was taken on. */

typedef struct memplan_dynamic_options {
  size_t struct_size;
  const char* device;
  const memplan_budget* budget;
  int64_t alignment; /* 256 by default. */
  int64_t keeps_idle_memory;
} memplan_dynamic_options;

/* MemoryConfig. */
typedef struct memplan_optimizer_config {
  size_t struct_size;
  int64_t disable_pooling;
  const int64_t* max_pool_bytes;
  const int64_t* max_cached_per_size;
  const double* memory_pressure_threshold;
} memplan_optimizer_config;

/* PoolStatistics. */
typedef struct memplan_pool_statistics {
  size_t struct_size;
  int64_t total_allocations;
  int64_t total_deallocations;
  int64_t active_allocations;
  int64_t current_bytes;
  int64_t peak_bytes;
  int64_t held_bytes;
  int64_t cached_bytes;
  int64_t cache_hits;
  int64_t cache_misses;
  int64_t idle_tensors;
  double fragmentation_ratio;
  double mean_allocation_bytes;
} memplan_pool_statistics;

/* NamedTensorPool. Its tensors are zeroed. */
memplan_status* memplan_named_pool_create(const memplan_dynamic_options* options,
                                          memplan_named_pool** pool);
memplan_status* memplan_named_pool_allocate(const memplan_named_pool* pool, const char* name,
                                            int32_t dtype, const int64_t* shape, int64_t rank,
                                            void* stream, memplan_tensor** result);
memplan_status* memplan_named_pool_get(const memplan_named_pool* pool, const char* name,
                                       memplan_tensor** result);
memplan_status* memplan_named_pool_release(const memplan_named_pool* pool, const char* name);
memplan_status* memplan_named_pool_stats(const memplan_named_pool* pool, int64_t* tensor_count,
                                         int64_t* total_bytes);

/* A tensor pool has one element type. These make a GpuMemoryPool, whose type is uint8, a
 * MemoryPool, and an AdvancedMemoryPool of a GlobalMemoryOptimizer. */
memplan_status* memplan_gpu_memory_pool_create(int64_t max_memory_limit,
                                               const memplan_dynamic_options* options,
                                               memplan_tensor_pool** pool);
memplan_status* memplan_memory_pool_create(int32_t dtype, int64_t max_pool_size,
                                           const memplan_dynamic_options* options,
                                           memplan_tensor_pool** pool);
memplan_status* memplan_optimizer_create(const memplan_optimizer_config* config,
                                         const memplan_dynamic_options* options,
                                         memplan_optimizer** optimizer);
memplan_status* memplan_optimizer_get_pool(const memplan_optimizer* optimizer, int32_t dtype,
                                           memplan_tensor_pool** pool);
memplan_status* memplan_tensor_pool_allocate(const memplan_tensor_pool* pool, const int64_t* shape,
                                             int64_t rank, int32_t zeroed, void* stream,
                                             memplan_tensor** result);
memplan_status* memplan_tensor_pool_statistics(const memplan_tensor_pool* pool,
                                               memplan_pool_statistics* statistics);
/* Waits for queued work, and gives idle memory back to the device. */
memplan_status* memplan_tensor_pool_defragment(const memplan_tensor_pool* pool,
                                               int64_t* bytes_freed);

/* One conversation's caches or recurrent state, for a plan made with --state: State. */

/* A dense tensor of numbers, on the host or on the device of the state or session that takes it. */
typedef struct memplan_input {
  const char* name;
  const void* data;
  const int64_t* shape;
  int64_t rank;
  int64_t dtype;
} memplan_input;

typedef struct memplan_state_options {
  size_t struct_size;
  const char* device;
  const memplan_budget* budget;
} memplan_state_options;

typedef struct memplan_state_info {
  size_t struct_size;
  int64_t held_bytes;
  int64_t cuda_device; /* -1 on the host. */
} memplan_state_info;

memplan_status* memplan_state_create(const memplan_plan* plan, const memplan_state_options* options,
                                     memplan_state** state);
memplan_status* memplan_state_reset(const memplan_state* state);
memplan_status* memplan_state_copy(const memplan_state* state, memplan_state** copy);
/* Keeps the first `tokens`. */
memplan_status* memplan_state_truncate(const memplan_state* state, int64_t tokens);
/* Row i of the batch becomes what row `rows[i]` was. With an `axis` of -1, the batch is found. */
memplan_status* memplan_state_reorder(const memplan_state* state, const int64_t* rows, size_t count,
                                      int64_t axis);
/* Copies on the host of what the next run will read, and the names of those inputs, which last as
 * long as the state. `count` gets how many there are. If that is over `capacity`, none is made. */
memplan_status* memplan_state_arrays(const memplan_state* state, const char** names,
                                     memplan_tensor** tensors, size_t capacity, size_t* count);
/* Replaces the contents with copies of these: one for each input, or none for a new state. */
memplan_status* memplan_state_load(const memplan_state* state, const memplan_input* arrays,
                                   size_t count);
memplan_status* memplan_state_describe(const memplan_state* state, memplan_state_info* info);
/* The dims that the state decides for the next run. Up to `capacity` of them are written, and
 * `count` gets how many there are. Their names last as long as the state. */
memplan_status* memplan_state_dims(const memplan_state* state, memplan_dim* dims, size_t capacity,
                                   size_t* count);
/* A view of what the next run will read as that input. */
memplan_status* memplan_state_tensor(const memplan_state* state, const char* input,
                                     memplan_tensor** result);
/* For an engine of your own. A run that is freed without a commit leaves the state as it was,
 * unless an output shares the bytes of an input. The state is then unusable until it is reset. */
memplan_status* memplan_state_begin_run(const memplan_state* state, const memplan_plan* resolved,
                                        void* stream, memplan_state_run** run);
memplan_status* memplan_state_run_tensor(const memplan_state_run* run, int64_t tensor,
                                         memplan_tensor** result);
/* For an output whose length the data decides. */
memplan_status* memplan_state_run_set_length(const memplan_state_run* run, int64_t output,
                                             int64_t tokens);
memplan_status* memplan_state_run_commit(const memplan_state_run* run);

/* Runs a model from its plan with ONNX Runtime's kernels: Session. A library that was built
 * without ONNX or ONNX Runtime's headers lacks these functions. */

typedef struct memplan_session_options {
  size_t struct_size;
  int64_t threads;    /* By default one for each core. */
  const char* device; /* The default here is that of `arenas`, or else "cpu". */
  const memplan_arena_set* arenas;
  int64_t arena_count;
  const memplan_budget* budget;
  const char* onnxruntime; /* The library's path. */
  const struct OrtApiBase* onnxruntime_api;
  /* The model in memory. The path given is then its folder of external data, or NULL. */
  const void* model_bytes;
  size_t model_size;
  const char* const* custom_op_libraries; /* Paths. */
  size_t custom_op_library_count;
  const char* const* cuda_options; /* Of ONNX Runtime's CUDA provider, such as "use_tf32=0". */
  size_t cuda_option_count;
  int64_t cuda_graphs; /* Replays a size that repeats as a CUDA graph. */
  int64_t keeps_idle_memory;
  const char* const* config_entries; /* ONNX Runtime's, such as "session.disable_prepacking=1". */
  size_t config_entry_count;
} memplan_session_options;

typedef struct memplan_string {
  const char* data; /* UTF-8, with no null character at its end. */
  size_t size;
} memplan_string;

enum { MEMPLAN_TENSOR, MEMPLAN_SEQUENCE, MEMPLAN_MAP, MEMPLAN_NONE };

/* Anything that a model takes or gives. An optional is its contents, or MEMPLAN_NONE. */
typedef struct memplan_value {
  int64_t kind;
  int64_t dtype; /* This and the next three are a tensor's. */
  const int64_t* shape;
  int64_t rank;
  const void* data; /* For strings, an array of memplan_string. */
  /* A sequence's members, or a map's keys and its values as two tensors. All are on the host. */
  const struct memplan_value* items;
  size_t item_count;
} memplan_value;

enum { MEMPLAN_LIKE_INPUTS, MEMPLAN_ON_DEVICE, MEMPLAN_ON_HOST };

typedef struct memplan_run_options {
  size_t struct_size;
  const memplan_state* state;
  /* These end the wait for room in an arena, and the run before its next kernel. */
  const double* timeout_seconds;
  const memplan_cancellation* cancellation;
  /* On CUDA, the run is queued in order with this stream's work; cudaStreamLegacy names the default
   * one. With NULL, the run follows the default stream, and has ended when the call returns. */
  void* stream;
  int64_t output_place; /* By default outputs are on the GPU if any input is. */
  /* Memory that outputs may be written to, by name. One is passed over if its type, shape or device
   * is not the output's, or if it overlaps an input, so compare the result's address. But a cache
   * of GroupQueryAttention or TensorScatter may be updated in its own input. */
  const memplan_input* output_buffers;
  size_t output_buffer_count;
  /* With a state: outputs that have an axis of the new tokens keep only the last so many. With 0
   * they keep all. */
  int64_t last_tokens;
} memplan_run_options;

typedef struct memplan_session_info {
  size_t struct_size;
  const char* const* inputs;
  int64_t input_count;
  const char* const* outputs;
  int64_t output_count;
  const char* const* outputs_beside_state;
  int64_t beside_state_count;
  int64_t runs;
  int64_t kernel_calls;
  int64_t allocations_in_arena;
  int64_t allocations_in_pool;
  int64_t unbound_tensors;
  int64_t graph_replays;
  int64_t cuda_device; /* -1 on the host. */
  int64_t fetched_weight_bytes;
} memplan_session_info;

/* With a null plan, the path is a folder of `memplan compile`. */
memplan_status* memplan_session_create(const char* model_path, const memplan_plan* plan,
                                       const memplan_session_options* options,
                                       memplan_session** session);
/* Writes one tensor to `outputs` for each name. Holding them stalls no other request. */
memplan_status* memplan_session_run(const memplan_session* session, const memplan_input* inputs,
                                    size_t input_count, const char* const* output_names,
                                    size_t output_count, const memplan_run_options* options,
                                    memplan_tensor** outputs);
/* The same for values of any kind. `outputs` gets an array with one for each name, which lasts as
 * long as `results`. */
memplan_status* memplan_session_run_values(
    const memplan_session* session, const char* const* input_names, const memplan_value* inputs,
    size_t input_count, const char* const* output_names, size_t output_count,
    const memplan_run_options* options, const memplan_value** outputs, memplan_results** results);
memplan_status* memplan_results_count(const memplan_results* results, int64_t* count);
/* An output that is a tensor of numbers, to keep after the results are freed. */
memplan_status* memplan_results_tensor(const memplan_results* results, size_t index,
                                       memplan_tensor** tensor);
/* Such as "seq(tensor(float32))", and empty if the model has no such input. It lasts as long as the
 * session. */
memplan_status* memplan_session_input_type(const memplan_session* session, const char* name,
                                           const char** type);
memplan_status* memplan_cancellation_create(memplan_cancellation** cancellation);
/* Ends the runs that have it, now or later, with MEMPLAN_CANCELLED. */
memplan_status* memplan_cancellation_cancel(const memplan_cancellation* cancellation);
memplan_status* memplan_session_new_state(const memplan_session* session, memplan_state** state);
memplan_status* memplan_session_trim(const memplan_session* session);
/* Gives back the weights too, unless it is running. The next run wakes it. */
memplan_status* memplan_session_sleep(const memplan_session* session);
memplan_status* memplan_session_describe(const memplan_session* session,
                                         memplan_session_info* info);
memplan_status* memplan_session_arenas(const memplan_session* session, memplan_arena_set** set);

/* Any ONNX model at any size, compiled by itself: InferenceSession. */

typedef struct memplan_inference_options {
  size_t struct_size;
  const memplan_session_options* session; /* It has no `arenas`. Its `model_bytes` are copied. */
  const int64_t* optimization_level;      /* ONNX Runtime's; by default all. */
  const char* const* dims;                /* These three are as for `memplan compile`. */
  size_t dim_count;
  const char* const* state;
  size_t state_count;
  const char* memory;
  int64_t trims_after_long_runs;
  const char* executable;                  /* The compiler. */
  const char* const* compiler_environment; /* NAME=VALUE, beside the process's own. */
  size_t compiler_variable_count;
} memplan_inference_options;

typedef struct memplan_inference_info {
  size_t struct_size;
  int64_t runs;
  int64_t stock_runs;
  int64_t compilations;
  const char* stock_reason; /* It lasts as long as the session. */
  int64_t peak_working_bytes;
  int64_t interim_runs;
  int64_t runs_over_budget;
  int64_t weight_bytes;
  const char* model; /* So does this. */
} memplan_inference_info;

memplan_status* memplan_inference_create(const char* model_path,
                                         const memplan_inference_options* options,
                                         memplan_inference_session** session);
/* These two are as a memplan_session's. A request that no plan takes yet is served at once. */
memplan_status* memplan_inference_run(const memplan_inference_session* session,
                                      const memplan_input* inputs, size_t input_count,
                                      const char* const* output_names, size_t output_count,
                                      const memplan_run_options* options, memplan_tensor** outputs);
memplan_status* memplan_inference_run_values(const memplan_inference_session* session,
                                             const char* const* input_names,
                                             const memplan_value* inputs, size_t input_count,
                                             const char* const* output_names, size_t output_count,
                                             const memplan_run_options* options,
                                             const memplan_value** outputs,
                                             memplan_results** results);
memplan_status* memplan_inference_new_state(const memplan_inference_session* session,
                                            memplan_state** state);
/* For the plans of the requests so far. */
memplan_status* memplan_inference_wait_until_compiled(const memplan_inference_session* session,
                                                      double timeout_seconds);
memplan_status* memplan_inference_trim(const memplan_inference_session* session);
memplan_status* memplan_inference_sleep(const memplan_inference_session* session);
memplan_status* memplan_inference_describe(const memplan_inference_session* session,
                                           memplan_inference_info* info);
/* All of the process's sessions, as MEMPLAN_STATS has them. As snprintf() does, it writes no more
 * than `size` bytes, and tells the length of the whole text. */
memplan_status* memplan_stats_as_json(char* text, size_t size, int64_t* length);

/* An allocator for stock ONNX Runtime: OrtArena. A library that was built without ONNX Runtime's
 * headers lacks these functions. */

typedef struct memplan_ort_arena_options {
  size_t struct_size;
  const char* device;
  const memplan_budget* budget;
  int64_t arenas; /* 1 by default. */
  int64_t keeps_idle_memory;
} memplan_ort_arena_options;

typedef struct memplan_ort_arena_stats {
  size_t struct_size;
  int64_t recordings;
  int64_t replayed_runs;
  int64_t runs_without_arena;
  int64_t replayed_allocations;
  int64_t unexpected_allocations;
  int64_t trace_peak_bytes;
  int64_t arena_bytes;
  int64_t dynamic_bytes;
  int64_t persistent_bytes;
  int64_t rerecordings;
  int64_t peak_leased_bytes;
} memplan_ort_arena_stats;

/* OrtSessionFacts. */
typedef struct memplan_ort_facts {
  size_t struct_size;
  const char* model_path;
  const void* model_bytes; /* In place of the path. */
  size_t model_size;
  const char* onnxruntime_version;
  const char* provider;
  int64_t threads;
  int64_t has_no_buffer_reuse;
} memplan_ort_facts;

typedef struct memplan_ort_model_info {
  size_t struct_size;
  int64_t is_for_model;
  int64_t has_no_buffer_reuse;
  int64_t arena_bytes;
  const char* warnings; /* A line each. It lasts until the model is described again. */
} memplan_ort_model_info;

typedef struct memplan_ort_request {
  const char* label;           /* For messages. */
  const memplan_input* inputs; /* Only names and shapes are read. */
  size_t input_count;
} memplan_ort_request;

enum { MEMPLAN_ORT_RUN, MEMPLAN_ORT_BIND_INPUTS, MEMPLAN_ORT_RUN_BOUND };
/* Returns 1 if the step is done. Otherwise it sets `error`, or leaves that null to cancel. */
typedef int32_t (*memplan_ort_perform)(void* context, size_t request, int32_t step,
                                       const char** error);

/* OrtRequests. */
typedef struct memplan_ort_requests {
  size_t struct_size;
  const memplan_ort_request* requests;
  size_t request_count;
  memplan_ort_perform perform;
  void* context;
  int64_t are_made_up;
  int64_t binds;
} memplan_ort_requests;

memplan_status* memplan_ort_arena_create(const struct OrtApiBase* api,
                                         const memplan_ort_arena_options* options,
                                         memplan_ort_arena** arena);
/* Registers its allocator with ONNX Runtime's environment, or takes it off again. Sessions made in
 * between keep it if they have "session.use_env_allocators"; free them before the arena. An
 * allocator that the application has registered stays. */
memplan_status* memplan_ort_arena_register(const memplan_ort_arena* arena, int32_t is_registered);
memplan_status* memplan_ort_arena_get_stats(const memplan_ort_arena* arena,
                                            memplan_ort_arena_stats* stats);
/* A file of `memplan record`; or a model with no recordings yet, for recording it oneself. */
memplan_status* memplan_ort_model_load(const memplan_ort_arena* arena, const char* path,
                                       memplan_ort_model** model);
memplan_status* memplan_ort_model_start(const memplan_ort_arena* arena,
                                        const memplan_ort_facts* facts, memplan_ort_model** model);
/* Records the requests. `warnings` has a line each, and lasts until the model is described. */
memplan_status* memplan_ort_model_record(const memplan_ort_model* model,
                                         const memplan_ort_requests* requests,
                                         const char** warnings);
/* Writes the values that `memplan record` gives an input of that name, type and shape. */
memplan_status* memplan_make_up_input(const memplan_input* input, void* data, size_t capacity);
memplan_status* memplan_ort_model_save(const memplan_ort_model* model, const char* path);
/* HandleOf the recording against a session's facts, if they are given. */
memplan_status* memplan_ort_model_describe(const memplan_ort_model* model,
                                           const memplan_ort_facts* facts,
                                           memplan_ort_model_info* info);
/* Each marks the calling thread's allocations as one run, until the run is freed. Of the inputs,
 * only names and shapes are read. The second adds a recording at that size; the third needs no
 * file. */
memplan_status* memplan_ort_model_begin_run(const memplan_ort_model* model,
                                            const memplan_input* inputs, size_t input_count,
                                            void* stream, memplan_ort_run** run);
memplan_status* memplan_ort_model_begin_recording(const memplan_ort_model* model,
                                                  const memplan_input* inputs, size_t input_count,
                                                  memplan_ort_run** run);
memplan_status* memplan_ort_arena_begin_run(const memplan_ort_arena* arena, const char* key,
                                            void* stream, memplan_ort_run** run);
/* The first again, for a run with an IoBinding; and OrtArena::begin_binding. */
memplan_status* memplan_ort_model_begin_bound_run(const memplan_ort_model* model,
                                                  const memplan_input* inputs, size_t input_count,
                                                  void* stream, memplan_ort_run** run);
memplan_status* memplan_ort_arena_begin_binding(const memplan_ort_arena* arena,
                                                memplan_ort_run** run);
memplan_status* memplan_ort_arena_trim(const memplan_ort_arena* arena);
/* Whether the file needs an arena on a GPU. */
memplan_status* memplan_ort_recording_is_on_cuda(const char* path, int64_t* is_on_cuda);

/* NOLINTEND(modernize-use-using, readability-identifier-naming) */

#ifdef __cplusplus
}
#endif

#endif
