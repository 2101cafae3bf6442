/* An Ethernet switch that delays every frame.
 *
 *   switch MILLISECONDS TAP...
 *
 * The host on tap number N, from 1, has an address that ends in the byte N. It takes about a quarter of
 * the CPU time of a wirefilter on each link, which matters where it shares the ranks' cores.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { MAX_PORTS = 16, QUEUE = 4096, MAX_FRAME = 1600, SECOND = 1000000000 };

typedef struct {
    long due;
    int from, length;
    unsigned char bytes[MAX_FRAME];
} Frame;

static struct pollfd ports[MAX_PORTS];
static int port_count;
static Frame queue[QUEUE];
static unsigned oldest, next;

static long now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * SECOND + t.tv_nsec;
}

static void open_port(const char *name) {
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI};
    snprintf(request.ifr_name, IFNAMSIZ, "%s", name);
    int tap = open("/dev/net/tun", O_RDWR);
    if (tap < 0 || ioctl(tap, TUNSETIFF, &request) < 0) err(1, "%s", name);
    ports[port_count++] = (struct pollfd){.fd = tap, .events = POLLIN};
}

static void receive(int port, long delay) {
    Frame *frame = &queue[next % QUEUE];
    frame->length = read(ports[port].fd, frame->bytes, MAX_FRAME);
    frame->from = port;
    frame->due = now() + delay;
    if (frame->length > 0 && next - oldest < QUEUE - 1) next++;
}

static void forward(const Frame *frame) {
    int is_for_all = frame->bytes[0] & 1;
    for (int port = 0; port < port_count; port++)
        if (port != frame->from && (is_for_all || frame->bytes[5] == port + 1))
            (void)!write(ports[port].fd, frame->bytes, frame->length); /* fails while a port is down */
}

int main(int argc, char **argv) {
    if (argc < 3 || argc - 2 > MAX_PORTS) errx(2, "usage: switch MILLISECONDS TAP... (at most %d)", MAX_PORTS);
    long delay = atol(argv[1]) * (SECOND / 1000);
    for (int at = 2; at < argc; at++) open_port(argv[at]);
    for (;;) {
        long wait = 0;
        while (oldest != next && (wait = queue[oldest % QUEUE].due - now()) <= 0) forward(&queue[oldest++ % QUEUE]);
        ppoll(ports, port_count, oldest == next ? NULL : &(struct timespec){wait / SECOND, wait % SECOND}, NULL);
        for (int port = 0; port < port_count; port++)
            if (ports[port].revents) receive(port, delay);
    }
}
