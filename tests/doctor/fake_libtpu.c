/* As much of the PJRT C API as jaxlib needs to ask for a client. Macros choose how it misbehaves. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef API_MINOR
#define API_MINOR 73
#endif
#ifndef OLDEST_STABLEHLO
#define OLDEST_STABLEHLO 0
#endif
#ifndef ON_INITIALIZE
#define ON_INITIALIZE
#endif
#ifndef KNOWN_OPTIONS
#define KNOWN_OPTIONS "ml_framework_"
#endif
#ifndef REPLY
#define REPLY "No jellyfish device found."
#endif

#define HEADER size_t struct_size; void *extension_start
enum { INT64_LIST = 2, INVALID_ARGUMENT = 3 };

typedef struct { HEADER; const char *name; size_t name_size; int type; const void *value; size_t value_size; } Value;
typedef struct { HEADER; const Value *values; size_t count; } ValuesArgs;
typedef struct { HEADER; const char *error; const char *message; size_t message_size; } MessageArgs;
typedef struct { HEADER; const char *error; int code; } CodeArgs;

static void destroy(void *args) {}

static void message(MessageArgs *args) {
  args->message = args->error;
  args->message_size = strlen(args->error);
}

static void *code(CodeArgs *args) {
  args->code = INVALID_ARGUMENT;
  return NULL;
}

static void *initialize(void *args) {
  ON_INITIALIZE;
  return NULL;
}

static void *attributes(ValuesArgs *args) {
  static const int64_t oldest[] = {OLDEST_STABLEHLO, 9, 0}, newest[] = {OLDEST_STABLEHLO + 1, 12, 1};
  static const Value values[] = {
      {sizeof(Value), NULL, "stablehlo_minimum_version", 25, INT64_LIST, oldest, 3},
      {sizeof(Value), NULL, "stablehlo_current_version", 25, INT64_LIST, newest, 3},
  };
  args->values = values;
  args->count = 2;
  return NULL;
}

static const char *create_client(ValuesArgs *args) {
  static char error[200];
  for (const Value *option = args->values; option < args->values + args->count; option++) {
    if (strncmp(option->name, KNOWN_OPTIONS, strlen(KNOWN_OPTIONS))) {
      snprintf(error, sizeof error, "Unexpected option name passed to PJRT_Client_Create: %.*s",
               (int)option->name_size, option->name);
      return error;
    }
  }
  return REPLY;
}

const void *GetPjrtApi(void) {
  static const struct { HEADER; struct { HEADER; int major, minor; } version; void *functions[200]; } api = {
      952, NULL, {24, NULL, 0, API_MINOR}, {destroy, message, code, initialize, attributes, [10] = create_client}};
  return &api;
}
