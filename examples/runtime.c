/* A small ONNX runtime with no dependencies, for `onnxforge test --exec`:
 *
 *   cc -O2 -o runtime runtime.c -lm
 *   onnxforge test ops --exec './runtime {model} {inputs} {outputs}'
 *
 * It reads INPUTS/input_N.pb and writes OUTPUTS/output_N.pb. It knows float32 and a few operators,
 * and exits with 77, "unsupported", for all else. It assumes a little-endian machine.
 */
#include <math.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FAILED = 1, UNSUPPORTED = 77, MAX_RANK = 8, MAX_VALUES = 4096, FLOAT32 = 1 };

/* Field numbers, from onnx.proto. */
enum { MODEL_GRAPH = 7 };
enum { GRAPH_NODE = 1, GRAPH_INITIALIZER = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT = 12 };
enum { NODE_INPUT = 1, NODE_OUTPUT = 2, NODE_OP = 4, NODE_ATTRIBUTE = 5, NODE_DOMAIN = 7 };
enum { INFO_NAME = 1, INFO_TYPE = 2, TYPE_TENSOR = 1 };
enum { TENSOR_DIMS = 1, TENSOR_DTYPE = 2, TENSOR_FLOATS = 4, TENSOR_NAME = 8, TENSOR_RAW = 9 };
enum { TENSOR_EXTERNAL = 13 };
enum { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_BYTES = 2, WIRE_32_BITS = 5 };

typedef struct { const uint8_t *at, *end; } Bytes;
typedef struct { int rank; size_t dims[MAX_RANK], size; float *data; } Tensor;

#define SHOWN(bytes) (int)length(bytes), (const char *)(bytes).at

static _Noreturn void stop(int status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    exit(status);
}

/* Protobuf's wire format. */

static size_t length(Bytes bytes) { return bytes.at ? (size_t)(bytes.end - bytes.at) : 0; }

static int equal(Bytes a, Bytes b) {
    return length(a) == length(b) && (!length(a) || !memcmp(a.at, b.at, length(a)));
}

static int is(Bytes bytes, const char *text) {
    return equal(bytes, (Bytes){(const uint8_t *)text, (const uint8_t *)text + strlen(text)});
}

static uint64_t read_varint(Bytes *bytes) {
    uint64_t number = 0;
    for (int shift = 0; shift < 64 && length(*bytes); shift += 7) {
        number |= (uint64_t)(*bytes->at & 127) << shift;
        if (*bytes->at++ < 128) return number;
    }
    stop(FAILED, "damaged protobuf");
}

/* Moves past the next field with this number, and gives its content. Returns 0 at the end. */
static int next_field(Bytes *message, uint64_t number, Bytes *content) {
    while (length(*message)) {
        uint64_t key = read_varint(message), size;
        Bytes rest = *message;
        switch (key & 7) {
        case WIRE_VARINT: read_varint(&rest); size = (uint64_t)(rest.at - message->at); break;
        case WIRE_BYTES: size = read_varint(message); break;
        case WIRE_32_BITS: size = 4; break;
        case WIRE_64_BITS: size = 8; break;
        default: stop(FAILED, "damaged protobuf");
        }
        if (size > length(*message)) stop(FAILED, "damaged protobuf");
        message->at += size;
        if (key >> 3 == number) {
            *content = (Bytes){message->at - size, message->at};
            return 1;
        }
    }
    return 0;
}

/* The first field with this number, whose `at` is NULL if there is none. */
static Bytes field(Bytes message, uint64_t number) {
    Bytes content = {0};
    next_field(&message, number, &content);
    return content;
}

static uint64_t integer(Bytes content) { return content.at ? read_varint(&content) : 0; }

static void write_varint(FILE *file, uint64_t number) {
    for (; number >= 128; number >>= 7) fputc((int)(number & 127) | 128, file);
    fputc((int)number, file);
}

static Bytes read_file(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, 0, SEEK_END)) stop(FAILED, "cannot read %s", path);
    size_t size = (size_t)ftell(file);
    uint8_t *data = malloc(size + 1);
    rewind(file);
    if (!data || fread(data, 1, size, file) != size) stop(FAILED, "cannot read %s", path);
    fclose(file);
    return (Bytes){data, data + size};
}

/* Tensors. Nothing is freed, since a process runs one model once. */

static Tensor allocated(Tensor tensor) {
    tensor.size = 1;
    for (int axis = 0; axis < tensor.rank; axis++) {
        if (tensor.dims[axis] > INT32_MAX || (tensor.size *= tensor.dims[axis]) > INT32_MAX)
            stop(FAILED, "a size is negative or too large");
    }
    if (!(tensor.data = calloc(tensor.size + 1, sizeof(float)))) stop(FAILED, "out of memory");
    return tensor;
}

static Tensor parse_tensor(Bytes proto) {
    if (integer(field(proto, TENSOR_DTYPE)) != FLOAT32) stop(UNSUPPORTED, "only float32");
    if (field(proto, TENSOR_EXTERNAL).at) stop(UNSUPPORTED, "external data");
    Tensor tensor = {0};
    for (Bytes rest = proto, dims; next_field(&rest, TENSOR_DIMS, &dims);) {
        while (length(dims)) {
            if (tensor.rank == MAX_RANK) stop(UNSUPPORTED, "more than %d axes", MAX_RANK);
            tensor.dims[tensor.rank++] = read_varint(&dims);
        }
    }
    tensor = allocated(tensor);
    Bytes data = field(proto, field(proto, TENSOR_RAW).at ? TENSOR_RAW : TENSOR_FLOATS);
    if (length(data) != tensor.size * sizeof(float)) stop(FAILED, "data does not fit its shape");
    if (tensor.size) memcpy(tensor.data, data.at, length(data));
    return tensor;
}

static void write_tensor(const char *path, Tensor tensor) {
    FILE *file = fopen(path, "wb");
    if (!file) stop(FAILED, "cannot write %s", path);
    for (int axis = 0; axis < tensor.rank; axis++) {
        write_varint(file, TENSOR_DIMS << 3 | WIRE_VARINT);
        write_varint(file, tensor.dims[axis]);
    }
    write_varint(file, TENSOR_DTYPE << 3 | WIRE_VARINT);
    write_varint(file, FLOAT32);
    write_varint(file, TENSOR_RAW << 3 | WIRE_BYTES);
    write_varint(file, tensor.size * sizeof(float));
    fwrite(tensor.data, sizeof(float), tensor.size, file);
    if (ferror(file) | fclose(file)) stop(FAILED, "cannot write %s", path);
}

/* Operators. */

static float identity(float x) { return x; }
static float negate(float x) { return -x; }
static float relu(float x) { return x < 0 ? 0 : x; }
static float sigmoid(float x) { return 1 / (1 + expf(-x)); }
static float add(float a, float b) { return a + b; }
static float subtract(float a, float b) { return a - b; }
static float multiply(float a, float b) { return a * b; }
static float divide(float a, float b) { return a / b; }

static const struct { const char *name; float (*apply)(float); } UNARY[] = {
    {"Abs", fabsf}, {"Exp", expf}, {"Identity", identity}, {"Log", logf}, {"Neg", negate},
    {"Relu", relu}, {"Sigmoid", sigmoid}, {"Sqrt", sqrtf}, {"Tanh", tanhf}, {0, 0}};
static const struct { const char *name; float (*apply)(float, float); } BINARY[] = {
    {"Add", add}, {"Div", divide}, {"Mul", multiply}, {"Sub", subtract}, {0, 0}};

static size_t size_from_end(Tensor tensor, int back) {
    return back <= tensor.rank ? tensor.dims[tensor.rank - back] : 1;
}

/* The element of `operand` that broadcasts to a position in `result`. */
static float broadcast_element(Tensor operand, Tensor result, size_t position) {
    size_t offset = 0, stride = 1;
    for (int back = 1; back <= operand.rank; back++) {
        offset += position % size_from_end(result, back) % size_from_end(operand, back) * stride;
        position /= size_from_end(result, back);
        stride *= size_from_end(operand, back);
    }
    return operand.data[offset];
}

static Tensor binary(float (*apply)(float, float), Tensor a, Tensor b) {
    Tensor result = {.rank = a.rank > b.rank ? a.rank : b.rank};
    for (int back = 1; back <= result.rank; back++) {
        size_t left = size_from_end(a, back), right = size_from_end(b, back);
        if (left != right && left != 1 && right != 1) stop(FAILED, "shapes do not broadcast");
        result.dims[result.rank - back] = left == 1 ? right : left;
    }
    result = allocated(result);
    for (size_t i = 0; i < result.size; i++)
        result.data[i] = apply(broadcast_element(a, result, i), broadcast_element(b, result, i));
    return result;
}

static Tensor matmul(Tensor a, Tensor b) {
    if (a.rank != 2 || b.rank != 2) stop(UNSUPPORTED, "MatMul only of two matrices");
    if (a.dims[1] != b.dims[0]) stop(FAILED, "the inner sizes of MatMul differ");
    size_t rows = a.dims[0], inner = a.dims[1], columns = b.dims[1];
    Tensor result = allocated((Tensor){.rank = 2, .dims = {rows, columns}});
    for (size_t i = 0; i < rows; i++)
        for (size_t k = 0; k < inner; k++)
            for (size_t j = 0; j < columns; j++)
                result.data[i * columns + j] += a.data[i * inner + k] * b.data[k * columns + j];
    return result;
}

/* The graph. */

static struct { Bytes name; Tensor tensor; } values[MAX_VALUES];
static int value_count;

static const Tensor *find(Bytes name) {
    for (int i = 0; i < value_count; i++)
        if (equal(values[i].name, name)) return &values[i].tensor;
    return NULL;
}

static Tensor get(Bytes name) {
    if (!find(name)) stop(FAILED, "'%.*s' is not defined", SHOWN(name));
    return *find(name);
}

static void define(Bytes name, Tensor tensor) {
    if (find(name)) stop(FAILED, "'%.*s' is defined twice", SHOWN(name));
    if (value_count == MAX_VALUES) stop(UNSUPPORTED, "more than %d values", MAX_VALUES);
    values[value_count].name = name;
    values[value_count++].tensor = tensor;
}

static Tensor evaluate(Bytes node) {
    Bytes op = field(node, NODE_OP), rest = node, first = {0}, second = {0};
    next_field(&rest, NODE_INPUT, &first);
    next_field(&rest, NODE_INPUT, &second);
    if (length(field(node, NODE_DOMAIN)) || field(node, NODE_ATTRIBUTE).at)
        stop(UNSUPPORTED, "operator %.*s", SHOWN(op));
    for (int i = 0; UNARY[i].name; i++) {
        if (!is(op, UNARY[i].name)) continue;
        Tensor x = get(first), y = allocated(x);
        for (size_t j = 0; j < x.size; j++) y.data[j] = UNARY[i].apply(x.data[j]);
        return y;
    }
    for (int i = 0; BINARY[i].name; i++)
        if (is(op, BINARY[i].name)) return binary(BINARY[i].apply, get(first), get(second));
    if (is(op, "MatMul")) return matmul(get(first), get(second));
    stop(UNSUPPORTED, "operator %.*s", SHOWN(op));
}

int main(int count, char **arguments) {
    if (count != 4) stop(2, "usage: runtime MODEL INPUTS OUTPUTS\n");
    Bytes graph = field(read_file(arguments[1]), MODEL_GRAPH), rest, item;
    if (!graph.at) stop(FAILED, "the model has no graph");
    char path[4096];
    for (rest = graph; next_field(&rest, GRAPH_INITIALIZER, &item);)
        define(field(item, TENSOR_NAME), parse_tensor(item));
    int position = 0;
    for (rest = graph; next_field(&rest, GRAPH_INPUT, &item);) {
        if (find(field(item, INFO_NAME))) continue; /* An initializer has no file. */
        if (!field(field(item, INFO_TYPE), TYPE_TENSOR).at) stop(UNSUPPORTED, "only tensors");
        snprintf(path, sizeof path, "%s/input_%d.pb", arguments[2], position++);
        define(field(item, INFO_NAME), parse_tensor(read_file(path)));
    }
    for (rest = graph; next_field(&rest, GRAPH_NODE, &item);)
        define(field(item, NODE_OUTPUT), evaluate(item));
    position = 0;
    for (rest = graph; next_field(&rest, GRAPH_OUTPUT, &item);) {
        snprintf(path, sizeof path, "%s/output_%d.pb", arguments[3], position++);
        write_tensor(path, get(field(item, INFO_NAME)));
    }
    return 0;
}
