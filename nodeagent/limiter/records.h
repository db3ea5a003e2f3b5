/* What this process has allocated, so that a free gives the right amount back.
 *
 * An allocating hook opens a record, which charges it, calls the driver, and then files the record under the
 * result. A freeing hook finds the record before it calls the driver, since another thread may be given the same
 * address the moment after. */
#pragma once

#include "slice.h"

enum kind { POINTER, ARRAY, CONTEXT, PHYSICAL, MAPPING };

struct record {
    struct record *next;
    enum kind kind;
    uint64_t key;
    int references;
    int share;
    uint64_t charged;
    uint64_t size;          /* Of a mapping, or of a pointer that its pool is charged for. */
    const void *owner;      /* The context or pool whose end also ends this. */
    struct record *backing; /* What a mapping keeps alive. */
};

/* A record that costs nothing, or NULL if the host is out of memory. */
struct record *record_new(void);

CUresult record_open(struct record **record, CUdevice device, uint64_t bytes);

/* The same for memory that belongs to the current context, on its device. */
CUresult record_open_here(struct record **record, uint64_t bytes);

/* Keeps the record if the driver succeeded, and refunds it if not. Returns `status`. */
CUresult record_file(struct record *record, CUresult status, enum kind kind, uint64_t key);

struct record *record_find(enum kind kind, uint64_t key);
void record_retain(struct record *record);

/* If the driver succeeded, drops a reference, and refunds the record with the last. Takes NULL. Returns `status`. */
CUresult record_release(struct record *record, CUresult status);

void records_end_with(const void *context);

/* Pointers outlive a destroyed pool. Moves their cost from it to them, and returns how much that is. */
uint64_t records_outlive(const void *pool);

void records_after_fork(void);
