/* How the cards spend their time, and what the driver notes of it. It takes no lock and reads no clock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "cards.h"

#pragma GCC visibility push(hidden)

/* NVIDIA's kernel modules keep as many ticks (ctrl2080perf.h). */
enum { MAX_PROCESSES = 512, KEPT_TICKS = 72, QUEUED_MEETINGS = 16, NOBODY = -1 };

/* A process's work on one card. A meeting is a kernel that spins until all ranks of its job have reached theirs. */
struct queue {
    uint64_t asked_ns, done_ns;
    uint64_t job, ranks, meetings_asked, meetings_done;
    uint64_t meetings_at_ns[QUEUED_MEETINGS];
};

/* How busy the whole card was since the tick before, and the one process that had it at this instant. */
struct tick {
    uint64_t wall_us;
    unsigned percent;
    int slot;
};

struct engine {
    uint64_t period_ns, next_tick_ns, busy_ns, tick_count;
    struct tick ticks[KEPT_TICKS];
    struct queue queues[MAX_PROCESSES];
};

struct engines {
    unsigned slots;
    uint64_t worked_until;
    struct engine cards[MAX_CARDS];
};

/* Plays all cards up to now, on the monotonic clock. Each serves its busy queues at equal speed. */
void engines_run(struct engines *all, uint64_t now_ns, uint64_t wall_ns);

#pragma GCC visibility pop
