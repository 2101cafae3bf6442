/* Each predefined operator on each kind of number, and each reduction with users' operators. */
#include <complex.h>
#include <stdbool.h>

#include "check.h"

/* `expected` folds `value(p, at)` over the ranks. */
#define REDUCES(ctype, type, op, fold)                                     \
    {                                                                      \
        ctype in[37], out[37];                                             \
        FOR(at, 37) in[at] = value(rank, at);                              \
        MPI_Allreduce(in, out, 37, type, op, WORLD);                       \
        FOR(at, 37) {                                                      \
            ctype a = value(0, at);                                        \
            for (int p = 1; p < size; p++) {                               \
                ctype b = value(p, at);                                    \
                a = fold;                                                  \
            }                                                              \
            CHECK(out[at] == a);                                           \
        }                                                                  \
    }
#define FIELD(c, t) REDUCES(c, t, MPI_SUM, a + b) REDUCES(c, t, MPI_PROD, a * b)
#define REAL(c, t) FIELD(c, t) REDUCES(c, t, MPI_MIN, a < b ? a : b) REDUCES(c, t, MPI_MAX, a > b ? a : b)
#define BITS(c, t) REDUCES(c, t, MPI_BAND, a & b) REDUCES(c, t, MPI_BOR, a | b) REDUCES(c, t, MPI_BXOR, a ^ b)
#define TRUTH(c, t) REDUCES(c, t, MPI_LAND, a && b) REDUCES(c, t, MPI_LOR, a || b) REDUCES(c, t, MPI_LXOR, !a != !b)
#define INTEGER(c, t) REAL(c, t) BITS(c, t) TRUTH(c, t)

#define LOCATES(ctype, type)                                               \
    {                                                                      \
        struct { ctype value; int index; } in[2], low[2], high[2];         \
        FOR(at, 2) in[at].value = at ? 1 : -rank, in[at].index = rank;     \
        MPI_Allreduce(in, low, 2, type, MPI_MINLOC, WORLD);                \
        MPI_Allreduce(in, high, 2, type, MPI_MAXLOC, WORLD);               \
        CHECK(low[0].value == 1 - size && low[0].index == size - 1);       \
        CHECK(high[0].value == 0 && high[0].index == 0);                   \
        CHECK(low[1].value == 1 && low[1].index == 0 && high[1].index == 0); \
    }

static void predefined_operators(void) {
#define value(p, at) (((p) * 5 + (at) * 3) % 7 - 3)
    INTEGER(signed char, MPI_SIGNED_CHAR) INTEGER(short, MPI_SHORT) INTEGER(int, MPI_INT)
    INTEGER(long, MPI_LONG) INTEGER(int64_t, MPI_INT64_T)
    REAL(float, MPI_FLOAT) REAL(double, MPI_DOUBLE) REAL(long double, MPI_LONG_DOUBLE)
    TRUTH(bool, MPI_C_BOOL) BITS(unsigned char, MPI_BYTE)
#undef value
#define value(p, at) (((p) * 5 + (at) * 3) % 4)
    INTEGER(uint8_t, MPI_UINT8_T) INTEGER(unsigned short, MPI_UNSIGNED_SHORT)
    INTEGER(unsigned, MPI_UNSIGNED) INTEGER(unsigned long long, MPI_UNSIGNED_LONG_LONG)
#undef value
#define value(p, at) ((p) - 1 + (at) % 3 * I)
    FIELD(float complex, MPI_C_FLOAT_COMPLEX) FIELD(double complex, MPI_C_DOUBLE_COMPLEX)
    FIELD(long double complex, MPI_C_LONG_DOUBLE_COMPLEX)
    LOCATES(float, MPI_FLOAT_INT) LOCATES(double, MPI_DOUBLE_INT) LOCATES(long, MPI_LONG_INT)
    LOCATES(int, MPI_2INT) LOCATES(short, MPI_SHORT_INT) LOCATES(long double, MPI_LONG_DOUBLE_INT)
}

/* The map x ↦ scale · x + shift. Composing these does not commute. */
typedef struct { unsigned scale, gap, shift; } Map;

static MPI_Datatype map_type;

static void compose(void *left, void *right, int *len, MPI_Datatype *datatype) {
    Map *first = left, *then = right;
    CHECK(*datatype == map_type);
    FOR(at, *len) {
        then[at].shift += then[at].scale * first[at].shift;
        then[at].scale *= first[at].scale;
    }
}

static void add(void *left, void *right, int *len, MPI_Datatype *datatype) {
    CHECK(*datatype == MPI_UNSIGNED);
    FOR(at, *len) ((unsigned *)right)[at] += ((unsigned *)left)[at];
}

/* Calls both forms, apart and in place, and shows the first `defined` values of each result. */
#define EACH_WAY(blocking, nonblocking, has_result, defined, ...)                              \
    FOR(way, 4) {                                                                              \
        MPI_Request request = MPI_REQUEST_NULL;                                                \
        void *send = way / 2 && (has_result) ? MPI_IN_PLACE : in;                              \
        FOR(at, room) in[at] = out[at] = at * 7 + rank + 1;                                    \
        way % 2 ? blocking(send, out, __VA_ARGS__, WORLD)                                      \
                : nonblocking(send, out, __VA_ARGS__, WORLD, &request);                        \
        MPI_Wait(&request, MPI_STATUS_IGNORE);                                                 \
        FOR(at, room) CHECK(in[at] == at * 7u + rank + 1);                                     \
        show(#blocking, out, (defined) * extent);                                              \
    }

static void each_reduction(int n, MPI_Datatype type, MPI_Op op) {
    MPI_Aint lower, extent;
    MPI_Type_get_extent(type, &lower, &extent);
    int room = 2 * n * size * extent / sizeof(unsigned), counts[size], root = size - 1;
    unsigned *in = malloc(room * sizeof *in), *out = malloc(room * sizeof *out);
    FOR(p, size) counts[p] = n * ((p + 1) % 3);
    EACH_WAY(MPI_Allreduce, MPI_Iallreduce, 1, n, n, type, op);
    EACH_WAY(MPI_Reduce, MPI_Ireduce, rank == root, n, n, type, op, root);
    EACH_WAY(MPI_Scan, MPI_Iscan, 1, n, n, type, op);
    EACH_WAY(MPI_Exscan, MPI_Iexscan, 1, rank ? n : 0, n, type, op);
    EACH_WAY(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, 1, n, n, type, op);
    EACH_WAY(MPI_Reduce_scatter, MPI_Ireduce_scatter, 1, counts[rank], counts, type, op);
    MPI_Reduce_local(in, in + room / 2, n, type, op);
    show("MPI_Reduce_local", in, room * sizeof *in);
    free(in);
    free(out);
}

int main(void) {
    MPI_Op composition, addition;
    int commutes;
    start();
    RUN(predefined_operators);
    MPI_Type_vector(2, 1, 2, MPI_UNSIGNED, &map_type);
    MPI_Type_commit(&map_type);
    MPI_Op_create(compose, 0, &composition);
    MPI_Op_create(add, 1, &addition);
    MPI_Op_commutative(composition, &commutes);
    CHECK(!commutes);
    for (int n = 2; n <= 10000; n *= 5000) {
        each_reduction(n, MPI_UNSIGNED, MPI_SUM);
        each_reduction(n, MPI_UNSIGNED, addition);
        each_reduction(n, map_type, composition);
    }
    MPI_Op_free(&composition);
    MPI_Op_free(&addition);
    MPI_Type_free(&map_type);
    return finish();
}
