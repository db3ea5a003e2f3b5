/* What the kernel's half of a driver knows: each process's memory and work on each card, across the whole node. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "cards.h"

#pragma GCC visibility push(hidden)

enum { MAX_PROCESSES = 512 };

struct use {
    int pid; /* In the caller's PID namespace; 0 if it cannot see the process. */
    unsigned slot;
    uint64_t bytes, busy_ns;
};

bool usage_open(void);
void usage_close(void);
uint64_t monotonic_ns(void);

/* Fails, and says so on stderr, if the card is full. */
bool usage_take(const struct card *card, uint64_t bytes);
void usage_give_back(const struct card *card, uint64_t bytes);

/* Adds to the process's queue on the card, which serves all queues at equal speed. Returns the queue's length. */
uint64_t usage_queue(const struct card *card, uint64_t work_ns);

/* The live processes that hold memory on the card. */
unsigned usage_list(const struct card *card, struct use uses[MAX_PROCESSES]);
uint64_t usage_used_bytes(const struct card *card);

#pragma GCC visibility pop
