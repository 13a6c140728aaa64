/* Puts a new head on the tensor "hidden" of a model whose input is [batch, features], teaches it
 * the sign of the first feature, and checks the exported file.
 *
 *   cc train.c $(pkg-config --cflags --libs taut) -o train
 *   ./train model.onnx tuned.onnx
 */

#include <stdio.h>
#include <stdlib.h>
#include <taut/taut.h>

enum { samples = 64, steps = 200 };

static const char* const options =
    "{\"head\": {\"tensor\": \"hidden\", \"classes\": 2},"
    " \"loss\": {\"type\": \"cross_entropy\", \"logits\": \"logits\"},"
    " \"optimizer\": {\"type\": \"adam\", \"lr\": 0.02}, \"memory\": \"48MiB\"}";

static void check(taut_error* error) {
  if (!error) return;
  fprintf(stderr, "error: %s\n", taut_error_message(error));
  taut_error_free(error);
  exit(EXIT_FAILURE);
}

static void draw(float* x, int64_t* labels, int64_t features) {
  for (int64_t i = 0; i < samples * features; ++i) x[i] = (float)rand() / (float)RAND_MAX - 0.5f;
  for (int64_t i = 0; i < samples; ++i) labels[i] = x[i * features] > 0;
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s MODEL OUTPUT\n", argv[0]);
    return 2;
  }
  taut_model* model = NULL;
  taut_trainer* trainer = NULL;
  check(taut_model_open(argv[1], &model));
  check(taut_trainer_open(model, options, &trainer));
  taut_model_free(model);

  taut_tensors* inputs = NULL;
  check(taut_trainer_inputs(trainer, &inputs));
  const taut_tensor* input = taut_tensors_at(inputs, 0);
  if (input->rank != 2 || input->shape[1] < 1) {
    fprintf(stderr, "error: the input \"%s\" is not [batch, features]\n", input->name);
    return EXIT_FAILURE;
  }
  const int64_t shape[] = {samples, input->shape[1]};
  float* x = calloc((size_t)(samples * shape[1]), sizeof(float));
  int64_t labels[samples] = {0};
  const taut_tensor batch[] = {{input->name, TAUT_F32, 2, shape, x},
                               {"labels", TAUT_I64, 1, shape, labels}};

  taut_plan plan;
  check(taut_trainer_plan(trainer, batch, 2, &plan));
  printf("a step needs %lld bytes\n", (long long)plan.total_bytes);
  for (int step = 1; step <= steps; ++step) {
    taut_tensors* results = NULL;
    draw(x, labels, shape[1]);
    check(taut_trainer_step(trainer, batch, 2, &results));
    if (step % 50 == 0)
      printf("step %d: loss %.4f\n", step, *(const float*)taut_tensors_find(results, "loss")->data);
    taut_tensors_free(results);
  }
  check(taut_trainer_export(trainer, argv[2]));
  taut_trainer_free(trainer);

  taut_predictor* predictor = NULL;
  taut_tensors* outputs = NULL;
  check(taut_model_open(argv[2], &model));
  check(taut_predictor_open(model, NULL, &predictor));
  draw(x, labels, shape[1]);
  check(taut_predictor_run(predictor, batch, 1, &outputs));
  const float* logits = taut_tensors_find(outputs, "logits")->data;
  int right = 0;
  for (int64_t i = 0; i < samples; ++i) right += (logits[2 * i + 1] > logits[2 * i]) == labels[i];
  printf("%d of %d new samples are right\n", right, samples);

  taut_tensors_free(outputs);
  taut_tensors_free(inputs);
  taut_predictor_free(predictor);
  taut_model_free(model);
  free(x);
  return right > samples * 9 / 10 ? EXIT_SUCCESS : EXIT_FAILURE;
}
