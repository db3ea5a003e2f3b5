#include "records.h"

#include <pthread.h>
#include <stdlib.h>

#include "driver.h"
#include "ledger.h"
#include "pools.h"

enum { BUCKET_BITS = 15, BUCKETS = 1 << BUCKET_BITS };

static struct record *buckets[BUCKETS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct record **bucket_of(uint64_t key) { return &buckets[key * 0x9E3779B97F4A7C15ULL >> (64 - BUCKET_BITS)]; }

static void refund(struct record *record)
{
    ledger_give_back(record->share, record->charged);
    free(record);
}

struct record *record_new(void)
{
    struct record *record = malloc(sizeof *record);
    if (record)
        *record = (struct record){.references = 1, .share = NO_SHARE};
    return record;
}

CUresult record_open(struct record **record, CUdevice device, uint64_t bytes)
{
    int share;
    CUresult status = share_of(device, &share);
    if (status != CUDA_SUCCESS)
        return status;
    if (!(*record = record_new()))
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (!ledger_take(share, bytes) && !pools_trim_and_take(share, bytes)) {
        free(*record);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    (*record)->share = share;
    (*record)->charged = bytes;
    return CUDA_SUCCESS;
}

CUresult record_open_here(struct record **record, uint64_t bytes)
{
    CUcontext context;
    CUdevice device;
    CUresult status;
    if ((status = driver()->cuCtxGetDevice(&device)) || (status = driver()->cuCtxGetCurrent(&context)) ||
        (status = record_open(record, device, bytes)))
        return status;
    (*record)->owner = context;
    return CUDA_SUCCESS;
}

/* At the front, so that it hides an older record of the same key that another thread is about to release. */
CUresult record_file(struct record *record, CUresult status, enum kind kind, uint64_t key)
{
    if (status != CUDA_SUCCESS) {
        refund(record);
        return status;
    }
    record->kind = kind;
    record->key = key;
    pthread_mutex_lock(&lock);
    record->next = *bucket_of(key);
    *bucket_of(key) = record;
    pthread_mutex_unlock(&lock);
    return status;
}

struct record *record_find(enum kind kind, uint64_t key)
{
    pthread_mutex_lock(&lock);
    struct record *record = *bucket_of(key);
    while (record && (record->key != key || record->kind != kind))
        record = record->next;
    pthread_mutex_unlock(&lock);
    return record;
}

void record_retain(struct record *record)
{
    pthread_mutex_lock(&lock);
    record->references++;
    pthread_mutex_unlock(&lock);
}

CUresult record_release(struct record *record, CUresult status)
{
    if (!record || status != CUDA_SUCCESS)
        return status;
    pthread_mutex_lock(&lock);
    bool last = --record->references == 0;
    if (last) {
        struct record **link = bucket_of(record->key);
        while (*link != record)
            link = &(*link)->next;
        *link = record->next;
    }
    pthread_mutex_unlock(&lock);
    if (last) {
        record_release(record->backing, status);
        refund(record);
    }
    return status;
}

void records_end_with(const void *context)
{
    pthread_mutex_lock(&lock);
    for (int bucket = 0; bucket < BUCKETS; bucket++) {
        for (struct record **link = &buckets[bucket], *record; (record = *link);) {
            if (record->owner == context) {
                *link = record->next;
                refund(record);
            } else {
                link = &record->next;
            }
        }
    }
    pthread_mutex_unlock(&lock);
}

uint64_t records_outlive(const void *pool)
{
    uint64_t moved = 0;
    pthread_mutex_lock(&lock);
    for (int bucket = 0; bucket < BUCKETS; bucket++) {
        for (struct record *record = buckets[bucket]; record; record = record->next) {
            if (record->owner == pool) {
                record->owner = NULL;
                moved += record->charged = record->size;
            }
        }
    }
    pthread_mutex_unlock(&lock);
    return moved;
}

void records_after_fork(void) { lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER; }
