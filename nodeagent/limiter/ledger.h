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
