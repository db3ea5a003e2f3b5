/* What each process of the allocation holds: a file that all of them map. */
#pragma once

#include "slice.h"

/* Charges this process, unless that would take the share past its limit. */
bool ledger_take(int share, uint64_t bytes);

/* Charges for what the driver has already handed over. */
void ledger_force(int share, uint64_t bytes);

void ledger_give_back(int share, uint64_t bytes);

/* What is left of the share's limit, once dead processes have been struck off. */
uint64_t ledger_room(int share);

extern _Atomic uint64_t *_Atomic launch_count;
void ledger_open(void);

/* The driver's samples miss a light user for seconds, and this does not. The agent only looks for a change, so a count
 * that is lost in a race does no harm, and no locked instruction is needed. */
static inline void ledger_count_launch(void)
{
    _Atomic uint64_t *count = atomic_load_explicit(&launch_count, memory_order_acquire);
    if (__builtin_expect(count != NULL, 1))
        atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + 1, memory_order_relaxed);
    else
        ledger_open();
}
