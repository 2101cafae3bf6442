/* What the test programs share. Only rank 0 prints, so that the output has one order. */
#include <mpi_abi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define LEN(array) ((int)(sizeof(array) / sizeof *(array)))
#define FOR(index, count) for (int index = 0; index < (count); index++)
#define CHECK(holds) ((holds) ? (void)0 : fail(#holds, __FILE__, __LINE__))
#define FAILS(class, call) CHECK(class_of(call) == (class))
#define RUN(test) (test(), passed(#test))

static int rank, size, next, previous;

static inline void fail(const char *what, const char *file, int line) {
    fprintf(stderr, "%s:%d: on rank %d, this does not hold: %s\n", file, line, rank, what);
    MPI_Abort(WORLD, 1);
}

static inline int class_of(int code) {
    int class;
    MPI_Error_class(code, &class);
    return class;
}

/* Also makes sure that the library is the one that the script meant to load. */
static inline void start(void) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int provided, len;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    next = (rank + 1) % size;
    previous = (rank + size - 1) % size;
    MPI_Get_library_version(version, &len);
    CHECK(provided == MPI_THREAD_MULTIPLE);
    CHECK(!getenv("LIBRARY") || strstr(version, getenv("LIBRARY")));
}

static inline void return_errors(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
}

static inline void say(const char *format, ...) {
    if (rank != 0) return;
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
}

static inline void passed(const char *name) {
    MPI_Barrier(WORLD);
    say("%s", name);
}

/* Prints a digest of each rank's bytes, for the script to compare between libraries. */
static inline void show(const char *name, const void *data, size_t bytes) {
    unsigned digest = 2166136261u, all[size]; /* FNV-1a */
    for (size_t at = 0; at < bytes; at++) digest = (digest ^ ((unsigned char *)data)[at]) * 16777619u;
    MPI_Gather(&digest, 1, MPI_UNSIGNED, all, 1, MPI_UNSIGNED, 0, WORLD);
    if (rank != 0) return;
    printf("%s:", name);
    FOR(from, size) printf(" %08x", all[from]);
    putchar('\n');
}

static inline MPI_Datatype committed(MPI_Datatype datatype) {
    MPI_Type_commit(&datatype);
    return datatype;
}

/* An int, and then a gap as long. */
static inline MPI_Datatype spaced_int(void) {
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
    return committed(spaced);
}

static inline int finish(void) {
    passed("OK");
    return MPI_Finalize();
}
