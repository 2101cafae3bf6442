/* MPI-IO, and the datatypes that come with it. The file is beside the program. */
#include "check.h"

static char path[4096];

static MPI_File create(void) {
    MPI_File file;
    int mode = MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    MPI_Barrier(WORLD);
    CHECK(MPI_File_open(WORLD, path, mode, MPI_INFO_NULL, &file) == MPI_SUCCESS);
    return file;
}

static void show_and_close(const char *name, MPI_File file) {
    char bytes[1024];
    int count;
    MPI_Status status;
    MPI_File_sync(file);
    MPI_Barrier(WORLD);
    MPI_File_sync(file);
    MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL);
    MPI_File_read_at(file, 0, bytes, sizeof bytes, MPI_BYTE, &status);
    MPI_Get_count(&status, MPI_BYTE, &count);
    say("%d bytes", count);
    show(name, bytes, count);
    MPI_File_close(&file);
}

static void a_view_deals_out_an_array(void) {
    MPI_File file = create();
    MPI_Datatype share;
    MPI_Request request;
    MPI_Offset position;
    int values[64], back[64], bytes, made[4], integers[16];
    FOR(at, 64) values[at] = 100 * rank + at;
    MPI_Type_create_darray(size, rank, 2, (int[]){5, 11}, (int[]){MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_CYCLIC},
                           (int[]){MPI_DISTRIBUTE_DFLT_DARG, 2}, (int[]){1, size}, MPI_ORDER_C, MPI_INT, &share);
    MPI_Type_size(committed(share), &bytes);
    MPI_Type_get_envelope(share, &made[0], &made[1], &made[2], &made[3]);
    show("envelope", made, sizeof made);
    MPI_Datatype old;
    MPI_Type_get_contents(share, made[0], 0, 1, integers, NULL, &old);
    show("contents", integers, made[0] * sizeof(int));

    MPI_File_set_view(file, 0, MPI_INT, share, "native", MPI_INFO_NULL);
    MPI_File_write_all(file, values, bytes / 4, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_get_position(file, &position);
    MPI_File_iread_at(file, 3, back, 4, MPI_INT, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(position == bytes / 4 && memcmp(back, values + 3, 4 * sizeof(int)) == 0);
    show_and_close("array", file);
}

static void ranks_write_in_order(void) {
    MPI_File file = create();
    MPI_Offset position;
    FOR(round, 2) MPI_File_write_ordered(file, &"abcdefgh"[rank], rank + 1, MPI_CHAR, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_File_write_shared(file, "xy", 2, MPI_CHAR, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_File_get_position_shared(file, &position);
    say("position %d", (int)position);
    show_and_close("ordered", file);
}

static void external32_is_big_endian(void) {
    unsigned char packed[12];
    double value = 1.5, back;
    MPI_Aint position = 0;
    MPI_Pack_external("external32", &value, 1, MPI_DOUBLE, packed, sizeof packed, &position);
    MPI_Pack_external("external32", (long[]){-2}, 1, MPI_LONG, packed, sizeof packed, &position);
    CHECK(position == 12 && packed[0] == 0x3f && packed[1] == 0xf8 && packed[8] == 0xff && packed[11] == 0xfe);
    position = 0;
    MPI_Unpack_external("external32", packed, sizeof packed, &position, &back, 1, MPI_DOUBLE);
    CHECK(back == value);
}

static void failures_have_their_classes(void) {
    MPI_File file;
    MPI_Barrier(WORLD);
    FAILS(MPI_ERR_NO_SUCH_FILE, MPI_File_open(WORLD, path, MPI_MODE_RDONLY, MPI_INFO_NULL, &file));
    FAILS(MPI_ERR_AMODE, MPI_File_open(WORLD, path, MPI_MODE_RDONLY | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
}

int main(int argc, char **argv) {
    snprintf(path, sizeof path, "%s.data", argv[argc - 1]);
    start();
    RUN(a_view_deals_out_an_array);
    RUN(ranks_write_in_order);
    RUN(external32_is_big_endian);
    RUN(failures_have_their_classes);
    return finish();
}
