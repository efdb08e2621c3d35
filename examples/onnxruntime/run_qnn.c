/* Runs a deployed model on a Snapdragon's NPU, or on its emulator, through ONNX Runtime's C API.
 *
 *     cc run_qnn.c -I ORT/include -L ORT/lib -lonnxruntime -o run_qnn
 *     ./run_qnn out.onnx libonnxruntime_providers_qnn.so input.bin [OPTION VALUE]...
 *
 * The options are the provider's in out.session.json. The model has one float32 input, whose bytes
 * input.bin holds. The first output is printed, a number to a line.
 */
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OPTIONS = 32, MAX_RANK = 8 };
static const char *const PROVIDER = "QNNExecutionProvider";
static const OrtApi *ort;

static void require(int holds, const char *fault) {
    if (!holds) {
        fprintf(stderr, "error: %s\n", fault);
        exit(1);
    }
}

static void check(OrtStatus *status) { require(!status, status ? ort->GetErrorMessage(status) : ""); }

static OrtSession *open_session(OrtEnv *env, const char *model, char **pairs, size_t pair_count) {
    const OrtEpDevice *const *devices, *chosen = NULL;
    size_t count;
    check(ort->GetEpDevices(env, &devices, &count));
    for (size_t i = 0; i < count && !chosen; i++)
        if (!strcmp(ort->EpDevice_EpName(devices[i]), PROVIDER)) chosen = devices[i];
    require(chosen != NULL, "the plug-in finds no device");

    const char *keys[MAX_OPTIONS], *values[MAX_OPTIONS];
    for (size_t i = 0; i < pair_count; i++) keys[i] = pairs[2 * i], values[i] = pairs[2 * i + 1];
    OrtSessionOptions *options;
    OrtSession *session;
    check(ort->CreateSessionOptions(&options));
    check(ort->SessionOptionsAppendExecutionProvider_V2(options, env, &chosen, 1, keys, values,
                                                        pair_count));
    check(ort->CreateSession(env, model, options, &session));
    ort->ReleaseSessionOptions(options);
    return session;
}

static OrtValue *read_input(OrtSession *session, OrtAllocator *allocator, const char *path) {
    OrtTypeInfo *type;
    const OrtTensorTypeAndShapeInfo *info;
    size_t rank, count;
    int64_t shape[MAX_RANK];
    check(ort->SessionGetInputTypeInfo(session, 0, &type));
    check(ort->CastTypeInfoToTensorInfo(type, &info));
    check(ort->GetDimensionsCount(info, &rank));
    require(rank <= MAX_RANK, "the input has too many dimensions");
    check(ort->GetDimensions(info, shape, rank));
    check(ort->GetTensorShapeElementCount(info, &count));
    ort->ReleaseTypeInfo(type);

    OrtValue *input;
    void *data;
    check(ort->CreateTensorAsOrtValue(allocator, shape, rank, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
                                      &input));
    check(ort->GetTensorMutableData(input, &data));
    FILE *file = fopen(path, "rb");
    require(file && fread(data, sizeof(float), count, file) == count && fgetc(file) == EOF,
            "the input's file is missing, or not of the input's size");
    fclose(file);
    return input;
}

static void print_floats(OrtValue *tensor) {
    OrtTensorTypeAndShapeInfo *info;
    ONNXTensorElementDataType type;
    size_t count;
    float *data;
    check(ort->GetTensorTypeAndShape(tensor, &info));
    check(ort->GetTensorElementType(info, &type));
    require(type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, "the first output is not float32");
    check(ort->GetTensorShapeElementCount(info, &count));
    ort->ReleaseTensorTypeAndShapeInfo(info);
    check(ort->GetTensorMutableData(tensor, (void **)&data));
    for (size_t i = 0; i < count; i++) printf("%g\n", data[i]);
}

int main(int argc, char **argv) {
    require(argc >= 4 && argc % 2 == 0 && argc <= 4 + 2 * MAX_OPTIONS,
            "usage: run_qnn MODEL PLUGIN INPUT [OPTION VALUE]...");
    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    require(ort != NULL, "the library is older than its header");
    OrtEnv *env;
    OrtAllocator *allocator;
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "run_qnn", &env));
    check(ort->DisableTelemetryEvents(env));
    check(ort->RegisterExecutionProviderLibrary(env, PROVIDER, argv[2]));
    check(ort->GetAllocatorWithDefaultOptions(&allocator));
    OrtSession *session = open_session(env, argv[1], argv + 4, (size_t)(argc - 4) / 2);

    char *input_name, *output_name;
    check(ort->SessionGetInputName(session, 0, allocator, &input_name));
    check(ort->SessionGetOutputName(session, 0, allocator, &output_name));
    OrtValue *input = read_input(session, allocator, argv[3]), *output = NULL;
    check(ort->Run(session, NULL, (const char *const *)&input_name, (const OrtValue *const *)&input,
                   1, (const char *const *)&output_name, 1, &output));
    print_floats(output);

    allocator->Free(allocator, input_name);
    allocator->Free(allocator, output_name);
    ort->ReleaseValue(input);
    ort->ReleaseValue(output);
    ort->ReleaseSession(session);
    ort->ReleaseEnv(env);
    return 0;
}
