/* The C API, for programs in C and for bindings to other languages.
 *
 * A function that can fail returns NULL, or else an error that the caller must free. No exception
 * crosses this interface. Text is UTF-8. Whatever a function hands out through its last argument
 * belongs to the caller, and is NULL after a failure. Each taut_*_free accepts NULL.
 *
 * Any thread may use any object, and calls on one trainer or predictor run one at a time. Later
 * releases may add kinds of errors and element types. */

#ifndef TAUT_TAUT_H
#define TAUT_TAUT_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C. */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Returns the version, such as "0.1.0". */
const char* taut_version(void);

/* Errors and warnings */

typedef struct taut_error taut_error;

typedef enum taut_error_kind {
  /* The kind of NULL, whose message is "". */
  TAUT_NO_ERROR = 0,
  /* A fault of the system, such as a file that cannot be opened. */
  TAUT_SYSTEM_ERROR = 1,
  TAUT_MODEL_ERROR = 2,
  TAUT_INPUT_ERROR = 3,
  TAUT_UNSUPPORTED_ERROR = 4,
  TAUT_BUDGET_ERROR = 5
} taut_error_kind;

taut_error_kind taut_error_kind_of(const taut_error* error);
const char* taut_error_message(const taut_error* error);
/* Returns a budget that works for a TAUT_BUDGET_ERROR, and otherwise 0. */
int64_t taut_error_minimum_bytes(const taut_error* error);
void taut_error_free(taut_error* error);

/* Applies to the trainers and predictors that are opened from now on. With NULL, the default,
 * warnings go to standard error. The handler must not call the object that warns. */
void taut_set_warning_handler(void (*handler)(const char* message, void* context), void* context);

/* Tensors */

enum {
  TAUT_BOOL = 0,
  TAUT_I8 = 1,
  TAUT_I16 = 2,
  TAUT_I32 = 3,
  TAUT_I64 = 4,
  TAUT_U8 = 5,
  TAUT_U16 = 6,
  TAUT_U32 = 7,
  TAUT_U64 = 8,
  TAUT_F16 = 9,
  TAUT_BF16 = 10,
  TAUT_F32 = 11,
  TAUT_F64 = 12
};

/* A row-major array. Taut reads one that it is given in place, and only during the call. */
typedef struct taut_tensor {
  const char* name;
  /* TAUT_F32 or another of the above. */
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
  const void* data;
} taut_tensor;

/* A list that owns its tensors. They do not change, and live until it is freed. */
typedef struct taut_tensors taut_tensors;

size_t taut_tensors_count(const taut_tensors* list);
/* Both return NULL if there is no such tensor. */
const taut_tensor* taut_tensors_at(const taut_tensors* list, size_t index);
const taut_tensor* taut_tensors_find(const taut_tensors* list, const char* name);
void taut_tensors_free(taut_tensors* list);

/* Models. One may be freed as soon as a trainer or a predictor has been made from it. */

typedef struct taut_model taut_model;

/* The path is that of an ONNX file or of a model's folder. */
taut_error* taut_model_open(const char* path, taut_model** model);
/* A variant such as "q4" chooses among the ONNX files of a folder. */
taut_error* taut_model_open_variant(const char* path, const char* variant, taut_model** model);
/* Copies the bytes. */
taut_error* taut_model_from_bytes(const void* bytes, size_t size, taut_model** model);
/* Writes the model for inference, with `adapters` merged unless that is NULL. If `count` is not 0,
 * it holds only what those outputs need. */
taut_error* taut_model_export(const taut_model* model, const char* path, const char* adapters,
                              const char* const* outputs, size_t count);
void taut_model_free(taut_model* model);

/* What one compiled program needs. */
typedef struct taut_plan {
  /* The sum of the next four and overhead_bytes. */
  int64_t total_bytes;
  int64_t weight_bytes;
  int64_t state_bytes;
  int64_t constant_bytes;
  int64_t arena_bytes;
  int64_t lower_bound_bytes;
  int64_t offloaded_bytes;
  int64_t overhead_bytes;
  /* Zeros: room for later fields, so that the size that bindings rely on stays. */
  int64_t reserved[8];
} taut_plan;

/* Training. taut/trainer.hpp says more of each method. */

typedef struct taut_trainer taut_trainer;

/* `options` is NULL or a JSON object, whose keys are the arguments of Python's Trainer:
 *
 *   {"loss": {"type": "cross_entropy", "logits": "scores"},
 *    "optimizer": {"type": "adamw", "lr": 1e-4}, "memory": "512MiB"} */
taut_error* taut_trainer_open(const taut_model* model, const char* options, taut_trainer** trainer);
void taut_trainer_free(taut_trainer* trainer);

/* The tensors have no data. A size that may vary is -1, and so is a rank that is unknown. */
taut_error* taut_trainer_inputs(const taut_trainer* trainer, taut_tensors** inputs);
/* If any tensor of the batch has no data, the plan is made from the shapes alone. */
taut_error* taut_trainer_plan(taut_trainer* trainer, const taut_tensor* batch, size_t count,
                              taut_plan* plan);
/* `results` may be NULL if they are not wanted. */
taut_error* taut_trainer_step(taut_trainer* trainer, const taut_tensor* batch, size_t count,
                              taut_tensors** results);
taut_error* taut_trainer_evaluate(taut_trainer* trainer, const taut_tensor* batch, size_t count,
                                  taut_tensors** results);
/* Sets one of the optimizer's numbers, such as "lr". */
taut_error* taut_trainer_set_hyperparameter(taut_trainer* trainer, const char* name, double value);

/* The tensors have only names. */
taut_error* taut_trainer_weight_names(const taut_trainer* trainer, taut_tensors** names);
/* Makes a list that holds a copy of that one weight. */
taut_error* taut_trainer_weight(const taut_trainer* trainer, const char* name,
                                taut_tensors** weight);
taut_error* taut_trainer_set_weight(taut_trainer* trainer, const taut_tensor* weight);

taut_error* taut_trainer_save(const taut_trainer* trainer, const char* path);
taut_error* taut_trainer_save_adapters(const taut_trainer* trainer, const char* path);
taut_error* taut_trainer_load_adapters(taut_trainer* trainer, const char* path);
taut_error* taut_trainer_export(const taut_trainer* trainer, const char* path);
taut_error* taut_trainer_export_outputs(const taut_trainer* trainer, const char* path,
                                        const char* const* outputs, size_t count);
/* Writes the last step's kernel timings in Chrome's trace format. It needs "profile": true. */
taut_error* taut_trainer_save_trace(const taut_trainer* trainer, const char* path);

/* Inference. The arguments are as for a trainer. */

typedef struct taut_predictor taut_predictor;

taut_error* taut_predictor_open(const taut_model* model, const char* options,
                                taut_predictor** predictor);
void taut_predictor_free(taut_predictor* predictor);

taut_error* taut_predictor_inputs(const taut_predictor* predictor, taut_tensors** inputs);
taut_error* taut_predictor_plan(taut_predictor* predictor, const taut_tensor* inputs, size_t count,
                                taut_plan* plan);
taut_error* taut_predictor_run(taut_predictor* predictor, const taut_tensor* inputs, size_t count,
                               taut_tensors** outputs);
taut_error* taut_predictor_save_trace(const taut_predictor* predictor, const char* path);

/* Text. taut/tokenizer.hpp says more of each method. Calls on one tokenizer may run at once.
 *
 * A text is given with its size in bytes. Results are tensors with one axis: "ids" and "type_ids"
 * are TAUT_I64, "learnt" is TAUT_BOOL, and "text" is TAUT_U8, with no zero at its end. */

typedef struct taut_tokenizer taut_tokenizer;

/* The path is that of a model's folder or of a tokenizer.json. */
taut_error* taut_tokenizer_open(const char* path, taut_tokenizer** tokenizer);
void taut_tokenizer_free(taut_tokenizer* tokenizer);

/* Gives "ids". Unless `special_tokens` is 0, they include those that begin and end an input. */
taut_error* taut_tokenizer_encode(const taut_tokenizer* tokenizer, const char* text, size_t size,
                                  int special_tokens, taut_tensors** results);
/* Gives "ids" and "type_ids". */
taut_error* taut_tokenizer_encode_pair(const taut_tokenizer* tokenizer, const char* first,
                                       size_t first_size, const char* second, size_t second_size,
                                       int special_tokens, taut_tensors** results);
/* Gives "text". */
taut_error* taut_tokenizer_decode(const taut_tokenizer* tokenizer, const int64_t* ids, size_t count,
                                  int special_tokens, taut_tensors** results);

/* Gives "ids". `messages` is JSON, such as [{"role": "user", "content": "Hello"}]. `variables` is
 * NULL or a JSON object of further variables for the template. */
taut_error* taut_tokenizer_chat(const taut_tokenizer* tokenizer, const char* messages,
                                int generation_prompt, const char* variables,
                                taut_tensors** results);
/* Gives "text", "ids" and "learnt". */
taut_error* taut_tokenizer_render_chat(const taut_tokenizer* tokenizer, const char* messages,
                                       int generation_prompt, const char* variables,
                                       taut_tensors** results);

/* These two return 0 for NULL. */
int taut_tokenizer_has_chat_template(const taut_tokenizer* tokenizer);
int64_t taut_tokenizer_vocabulary_size(const taut_tokenizer* tokenizer);
/* These three return -1 if there is no such token. */
int64_t taut_tokenizer_id_of(const taut_tokenizer* tokenizer, const char* token);
int64_t taut_tokenizer_end_id(const taut_tokenizer* tokenizer);
int64_t taut_tokenizer_padding_id(const taut_tokenizer* tokenizer);

/* Generating. The options of a generator are those of a predictor. */

typedef struct taut_generator taut_generator;

taut_error* taut_generator_open(const taut_model* model, const char* options,
                                taut_generator** generator);
void taut_generator_free(taut_generator* generator);

typedef struct taut_request {
  /* Exactly one of these three is not NULL. `messages` is JSON, as for taut_tokenizer_chat. */
  const char* text;
  const char* messages;
  const int64_t* ids;
  size_t id_count;
  /* NULL, or JSON such as {"max_tokens": 64, "temperature": 0.7, "seed": 1}. */
  const char* options;
  /* NULL, or a function that gets the text which each token completes. It returns 0 to end. */
  int (*on_token)(const char* text, size_t size, void* context);
  void* context;
} taut_request;

/* Both give "text" and the new "ids". */
taut_error* taut_generator_generate(taut_generator* generator, const taut_request* request,
                                    taut_tensors** results);
taut_error* taut_trainer_generate(taut_trainer* trainer, const taut_request* request,
                                  taut_tensors** results);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */

#endif
