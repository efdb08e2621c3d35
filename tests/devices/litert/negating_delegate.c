/* An external delegate that takes NEG, and multiplies by its option `factor`, so that its work shows.
   The structures are as much of LiteRT's C interface as it needs. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { NEG = 59 };
typedef struct { int size; int data[]; } Ints;
typedef struct {
  int type; float *data; Ints *dims; float scale; int32_t zero; int allocation; size_t bytes;
  void *rest[8];
} Tensor;
typedef struct { Ints *inputs, *outputs, *intermediates, *temporaries; void *user_data; } Node;
typedef struct Context Context;
typedef struct Delegate Delegate;
typedef struct {
  void *(*init)(Context *, const char *, size_t);
  void *free, *prepare;
  int (*invoke)(Context *, Node *);
  void *profiling_string;
  int32_t builtin_code; const char *custom_name; int version;
  void *external, *async_kernel; uint64_t inplace;
} Registration;
struct Context {
  size_t tensors_size;
  int (*plan)(Context *, Ints **);
  Tensor *tensors;
  void *impl, *resize, *report, *add_tensors;
  int (*node)(Context *, int, Node **, Registration **);
  int (*replace)(Context *, Registration, const Ints *, Delegate *);
};
struct Delegate { float *factor; int (*prepare)(Context *, Delegate *); void *rest[5]; };

static void *init(Context *context, const char *parameters, size_t length) {
  return (*(Delegate **)parameters)->factor;
}

static int invoke(Context *context, Node *node) {
  Tensor *x = &context->tensors[node->inputs->data[0]];
  Tensor *y = &context->tensors[node->outputs->data[0]];
  for (size_t i = 0; i < x->bytes / 4; i++) y->data[i] = x->data[i] * *(float *)node->user_data;
  return 0;
}

static int claim(Context *context, Delegate *delegate) {
  Ints *plan;
  context->plan(context, &plan);
  Ints *taken = calloc(plan->size + 1, sizeof(int));
  for (int i = 0; i < plan->size; i++) {
    Node *node;
    Registration *kind;
    context->node(context, plan->data[i], &node, &kind);
    if (kind->builtin_code == NEG) taken->data[taken->size++] = plan->data[i];
  }
  Registration kernel = {.init = init, .invoke = invoke, .custom_name = "negating"};
  int status = context->replace(context, kernel, taken, delegate);
  free(taken);
  return status;
}

Delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t count,
                                        void (*report)(const char *)) {
  if (count != 1 || strcmp(keys[0], "factor")) {
    report("it needs a factor");
    return NULL;
  }
  Delegate *delegate = calloc(1, sizeof(Delegate));
  *(delegate->factor = malloc(sizeof(float))) = atof(values[0]);
  delegate->prepare = claim;
  return delegate;
}

void tflite_plugin_destroy_delegate(Delegate *delegate) {
  if (delegate) free(delegate->factor);
  free(delegate);
}
