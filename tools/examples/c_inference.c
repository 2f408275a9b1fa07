/* Serves an ONNX file at any size, with no export step.
 * usage: example_c_inference models/transformer_encoder.onnx */

#include <stdio.h>
#include <stdlib.h>

#include <memplan/c_api.h>

enum { kInt64 = 7, kLength = 64, kMostRows = 1024 };

static void check(memplan_status* status) {
  if (status == NULL) return;
  fprintf(stderr, "%s\n", memplan_status_message(status));
  exit(1);
}

int main(int argc, char** argv) {
  static const int64_t tokens[kMostRows * kLength];
  const char* output_name = "hidden";
  memplan_inference_session* session = NULL;
  if (argc != 2) return 2;
  check(memplan_inference_create(argv[1], NULL, &session));
  for (int64_t rows = kMostRows; rows > 0; rows /= 8) {
    const int64_t shape[] = {rows, kLength};
    const memplan_input input = {"tokens", tokens, shape, 2, kInt64};
    memplan_tensor* output = NULL;
    check(memplan_inference_run(session, &input, 1, &output_name, 1, NULL, &output));
    memplan_tensor_info tensor = MEMPLAN_INIT(memplan_tensor_info);
    check(memplan_tensor_describe(output, &tensor));
    printf("%d rows, starting with %.5f\n", (int)tensor.shape[0], *(const float*)tensor.data);
    memplan_free(output);
  }
  /* No request has waited for its plan. This is only so that the count below is final. */
  check(memplan_inference_wait_until_compiled(session, MEMPLAN_FOREVER));
  memplan_inference_info info = MEMPLAN_INIT(memplan_inference_info);
  check(memplan_inference_describe(session, &info));
  printf("%d runs, %d on stock, %d compiled\n", (int)info.runs, (int)info.stock_runs,
         (int)info.compilations);
  memplan_free(session);
  return 0;
}
