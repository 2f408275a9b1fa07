/* usage: example_c_server PLAN
 *
 * Serves models/squares.onnx or models/cubes.onnx at mixed sizes through the C interface.
 *
 *   cc -std=c11 c_server.c $(pkg-config --cflags --libs memplan)
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <memplan/c_api.h>

enum { kMostFloats = 256 };

static void check(memplan_status* status) {
  if (status == NULL) return;
  fprintf(stderr, "error: %s\n", memplan_status_message(status));
  memplan_free(status);
  exit(1);
}

static float compute(const char* op, float a, float b) {
  if (strcmp(op, "Add") == 0) return a + b;
  if (strcmp(op, "Mul") == 0) return a * b;
  if (strcmp(op, "Neg") == 0) return -a;
  fprintf(stderr, "error: this engine has no kernel for %s\n", op);
  exit(1);
}

/* Returns the last element of the last node's output. */
static float run(const memplan_pool* pool, const memplan_plan* plan, const float* x,
                 int64_t count) {
  memplan_plan_info info = MEMPLAN_INIT(memplan_plan_info);
  int64_t input = 0;
  check(memplan_plan_describe(plan, &info));
  check(memplan_plan_find(plan, "x", &input));
  const float** values = (const float**)calloc(info.tensor_count, sizeof(*values));
  if (values == NULL) abort();
  values[input] = x;
  float last = 0;
  for (int64_t step = 0; step < info.node_count; ++step) {
    memplan_node_info node = MEMPLAN_INIT(memplan_node_info);
    void* address = NULL;
    check(memplan_plan_node(plan, info.order[step], &node));
    check(memplan_pool_address_for_node(pool, info.order[step], 0, 1 /* float */, &count, 1,
                                        &address));
    const float* a = values[node.inputs[0]];
    const float* b = values[node.inputs[node.input_count - 1]];
    float* out = address;
    for (int64_t i = 0; i < count; ++i) out[i] = compute(node.op, a[i], b[i]);
    values[node.outputs[0]] = out;
    last = out[count - 1];
  }
  free((void*)values);
  return last;
}

int main(int argc, char** argv) {
  memplan_plan* plan = NULL;
  check(memplan_plan_load(argc > 1 ? argv[1] : NULL, &plan));

  memplan_arena_set_options options = MEMPLAN_INIT(memplan_arena_set_options);
  options.device = "cpu";
  options.features = "inplace,reorder";
  const memplan_plan* plans[] = {plan};
  memplan_arena_set* arenas = NULL;
  check(memplan_arena_set_create(plans, 1, &options, &arenas));

  float x[kMostFloats];
  for (int i = 0; i < kMostFloats; ++i) x[i] = (float)(i + 1);
  for (int64_t count = 4; count <= kMostFloats; count *= 4) {
    const memplan_dim size = {"n", count};
    memplan_lease* lease = NULL;
    memplan_pool* pool = NULL;
    memplan_plan* resolved = NULL;
    check(memplan_arena_set_acquire_for(arenas, 0, &size, 1, NULL, MEMPLAN_FOREVER, &lease));
    check(memplan_lease_pool(lease, 0, &size, 1, &pool));
    check(memplan_pool_plan(pool, &resolved));
    printf("f(%d) = %.0f\n", (int)count, run(pool, resolved, x, count));
    memplan_free(resolved);
    memplan_free(pool);
    memplan_free(lease);
  }
  memplan_free(arenas);
  memplan_free(plan);
  return 0;
}
