/* The bounds of datatypes, and the bytes that they pick. */
#include <stddef.h>

#include "check.h"

enum { ROOM = 8192 };

/* Sends three values as they are and packed, around the middle of a buffer. */
static void try(const char *name, MPI_Datatype type) {
    static unsigned char sent[ROOM], received[ROOM], packed[ROOM];
    MPI_Aint lower, extent, true_lower, true_extent;
    MPI_Status status;
    int bytes, position = 0, count, elements;
    MPI_Type_commit(&type);
    MPI_Type_size(type, &bytes);
    MPI_Type_get_extent(type, &lower, &extent);
    MPI_Type_get_true_extent(type, &true_lower, &true_extent);
    FOR(at, ROOM) sent[at] = at % 251 + rank, received[at] = packed[at] = 0;
    MPI_Sendrecv(sent + ROOM / 2, 2, type, next, 0, received + ROOM / 2, 3, type, previous, 0, WORLD, &status);
    MPI_Get_count(&status, type, &count);
    MPI_Get_elements(&status, type, &elements);
    say("%s: size %d, bounds %ld+%ld, data %ld+%ld, %d values of %d elements", name, bytes, lower, extent,
        true_lower, true_extent, count, elements);
    show("received", received, ROOM);
    MPI_Pack(sent + ROOM / 2, 3, type, packed, ROOM, &position, WORLD);
    CHECK(position == 3 * bytes);
    show("packed", packed, ROOM);
    MPI_Sendrecv(packed, position, MPI_PACKED, next, 0, received + ROOM / 2, 3, type, previous, 0, WORLD, &status);
    show("received from packed", received, ROOM);
    position = 0;
    MPI_Unpack(packed, ROOM, &position, received + ROOM / 2, 2, type, WORLD);
    show("unpacked", received, ROOM);
}

#define TRY(constructor, ...) (constructor(__VA_ARGS__, &type), try(#constructor "(" #__VA_ARGS__ ")", type))

static void constructors(void) {
    MPI_Datatype type, fields[] = {MPI_CHAR, MPI_DOUBLE, MPI_SHORT};
    int lens[] = {2, 0, 3}, places[] = {7, 50, -2}, ones[] = {1, 2, 1};
    MPI_Aint offsets[] = {0, 8, 24}, swapped[] = {4, 0};
    int sizes[] = {4, 5, 6}, parts[] = {2, 3, 2}, starts[] = {1, 0, 4};
    TRY(MPI_Type_contiguous, 5, MPI_SHORT);
    TRY(MPI_Type_contiguous, 0, MPI_INT);
    TRY(MPI_Type_vector, 3, 2, 2, MPI_INT);
    TRY(MPI_Type_vector, 3, 2, -4, MPI_INT);
    TRY(MPI_Type_create_hvector, 2, 1, 40, type);
    TRY(MPI_Type_indexed, 3, lens, places, MPI_FLOAT);
    TRY(MPI_Type_create_hindexed, 3, ones, offsets, MPI_INT);
    TRY(MPI_Type_create_indexed_block, 3, 2, places, MPI_CHAR);
    TRY(MPI_Type_create_hindexed_block, 2, 1, swapped, MPI_INT);
    TRY(MPI_Type_create_struct, 3, ones, offsets, fields);
    TRY(MPI_Type_vector, 2, 2, 3, type);
    TRY(MPI_Type_create_resized, type, -16, 400);
    TRY(MPI_Type_dup, type);
    TRY(MPI_Type_create_resized, MPI_INT, 0, -8);
    TRY(MPI_Type_create_subarray, 3, sizes, parts, starts, MPI_ORDER_C, MPI_INT);
    TRY(MPI_Type_create_subarray, 3, sizes, parts, starts, MPI_ORDER_FORTRAN, MPI_SHORT);
    try("MPI_SHORT_INT", MPI_SHORT_INT);
    try("MPI_DOUBLE_INT", MPI_DOUBLE_INT);
}

static void predefined(void) {
    MPI_Datatype all[] = {MPI_CHAR, MPI_WCHAR, MPI_C_BOOL, MPI_BYTE, MPI_LONG_LONG, MPI_UINT16_T, MPI_AINT,
                          MPI_COUNT, MPI_LONG_DOUBLE, MPI_C_DOUBLE_COMPLEX, MPI_LONG_INT, MPI_LONG_DOUBLE_INT};
    FOR(at, LEN(all)) {
        MPI_Aint lower, extent;
        int bytes;
        MPI_Type_size(all[at], &bytes);
        MPI_Type_get_extent(all[at], &lower, &extent);
        say("%d bytes in %ld", bytes, extent);
    }
}

static void a_message_may_end_within_a_value(void) {
    MPI_Datatype column;
    MPI_Status status;
    int sent[4] = {1, 2, 3, 4}, received[10] = {0}, expected[10] = {1, 0, 2, 0, 3, 4}, count;
    MPI_Type_vector(3, 1, 2, MPI_INT, &column);
    MPI_Sendrecv(sent, 4, MPI_INT, next, 0, received, 2, committed(column), previous, 0, WORLD, &status);
    CHECK(memcmp(received, expected, sizeof expected) == 0);
    MPI_Get_count(&status, column, &count);
    CHECK(count == MPI_UNDEFINED);
    MPI_Get_elements(&status, column, &count);
    CHECK(count == 4);
}

static void equal_signatures_match(void) {
    static int whole;
    double real = rank;
    struct { int whole; double real; } both = {7, 2.5};
    MPI_Datatype fields[] = {MPI_INT, MPI_DOUBLE}, absolute, relative, pair;
    MPI_Aint addresses[2], offsets[] = {0, offsetof(typeof(both), real)};
    int ones[] = {1, 1}, values[2] = {rank, rank};
    MPI_Get_address(&whole, &addresses[0]);
    MPI_Get_address(&real, &addresses[1]);
    MPI_Type_create_struct(2, ones, addresses, fields, &absolute);
    MPI_Type_create_struct(2, ones, offsets, fields, &relative);
    if (rank == 0) MPI_Bcast(&both, 1, committed(relative), 0, WORLD);
    else MPI_Bcast(MPI_BOTTOM, 1, committed(absolute), 0, WORLD);
    CHECK(rank == 0 || (whole == 7 && real == 2.5));
    MPI_Type_contiguous(2, MPI_INT, &pair);
    MPI_Bcast(values, rank % 2 ? 2 : 1, rank % 2 ? MPI_INT : committed(pair), size - 1, WORLD);
    CHECK(values[0] == size - 1 && values[1] == size - 1);
    MPI_Bcast(NULL, 0, rank % 2 ? MPI_INT : MPI_DOUBLE, 0, WORLD);
}

int main(void) {
    start();
    RUN(constructors);
    RUN(predefined);
    RUN(a_message_may_end_within_a_value);
    RUN(equal_signatures_match);
    return finish();
}
