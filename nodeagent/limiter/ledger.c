/* Each process adds only to counters of its own, and use is their sum. So there is no total to get out of step and
 * no lock to wait for, wherever a process is killed or stopped.
 *
 * A process owns its slot by a lock on that byte of the file. The kernel drops it with the process, whatever its
 * user or PID namespace, so an unlocked slot is a dead one. */
#include "ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef F_OFD_SETLK /* Linux 3.15 has it, though the headers of glibc 2.17 do not. */
#define F_OFD_SETLK 37
#endif

/* No process gets the last slot, whose first counter counts launches. That keeps the file as version 1 has it: earlier
 * limiters and agents pass over a slot that was never claimed. */
enum { SLOTS = 1024, LAUNCH_SLOT = SLOTS - 1, NO_SLOT = -1, CONTESTED_TRIES = 100 };

struct ledger {
    uint64_t version;
    _Atomic uint64_t slots_ever_used;
    _Atomic uint64_t held[][SLOTS]; /* By share, then slot. */
};

_Atomic uint64_t *_Atomic launch_count;
static struct ledger *_Atomic mapped;
static atomic_int own_slot = NO_SLOT;
static pthread_mutex_t locking = PTHREAD_MUTEX_INITIALIZER; /* Held while we have the file open with locks. */

static void before_fork(void) { pthread_mutex_lock(&locking); }
static void in_parent(void) { pthread_mutex_unlock(&locking); }

static void in_child(void)
{
    atomic_store(&own_slot, NO_SLOT);
    pthread_mutex_unlock(&locking);
}

static struct ledger *ledger(void)
{
    struct ledger *first = atomic_load(&mapped);
    int file = first ? -1 : open_beside_library("ledger", O_RDWR);
    if (file < 0)
        return first;
    size_t size = sizeof *first + limits()->share_count * sizeof *first->held;
    bool long_enough = lseek(file, 0, SEEK_END) >= (off_t)size;
    struct ledger *fresh = long_enough ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
    close(file);
    if (fresh == MAP_FAILED || fresh->version != FILE_VERSION) {
        warn("the ledger file is damaged or of another version, so GPU memory is refused; re-create the pod");
    } else if (atomic_compare_exchange_strong(&mapped, &first, fresh)) {
        pthread_atfork(before_fork, in_parent, in_child);
        if (limits()->share_count) {
            atomic_store(&launch_count, &fresh->held[0][LAUNCH_SLOT]);
            ledger_count_launch(); /* Tells the agent that launches are counted, before the first. */
        }
        return fresh;
    }
    if (fresh != MAP_FAILED)
        munmap(fresh, size);
    return first;
}

void ledger_open(void) { ledger(); }

static int slot_count(struct ledger *book)
{
    uint64_t count = atomic_load(&book->slots_ever_used);
    return count < LAUNCH_SLOT ? count : LAUNCH_SLOT;
}

static bool lock_slot(int file, int slot, short type)
{
    struct flock byte = {.l_type = type, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1};
    return fcntl(file, F_OFD_SETLK, &byte) == 0;
}

/* The lock lasts as long as the open file does. A mapping keeps that open where no close() can reach it, and
 * unlike a descriptor it can be withheld from children, which would keep a dead parent's slot alive. */
static bool keep_open_until_exit(int file)
{
    void *anchor = mmap(NULL, 1, PROT_NONE, MAP_SHARED, file, 0);
    return anchor != MAP_FAILED && madvise(anchor, 1, MADV_DONTFORK) == 0;
}

static int claim_slot(struct ledger *book, int file)
{
    int slot = 0;
    while (slot < LAUNCH_SLOT && !lock_slot(file, slot, F_WRLCK))
        slot++;
    if (slot == LAUNCH_SLOT || !keep_open_until_exit(file)) {
        warn("no slot in the ledger (error %d), so GPU memory is refused; at most %d processes can share a slice",
             errno, LAUNCH_SLOT);
        return NO_SLOT;
    }
    for (uint64_t share = 0; share < limits()->share_count; share++)
        atomic_store(&book->held[share][slot], 0);
    uint64_t count = atomic_load(&book->slots_ever_used);
    while (count <= (uint64_t)slot && !atomic_compare_exchange_weak(&book->slots_ever_used, &count, slot + 1))
        continue;
    return slot;
}

static _Atomic uint64_t *own_counter(int share)
{
    struct ledger *book = ledger();
    if (book && atomic_load(&own_slot) == NO_SLOT) {
        pthread_mutex_lock(&locking);
        int file = atomic_load(&own_slot) == NO_SLOT ? open_beside_library("ledger", O_RDWR) : -1;
        if (file >= 0) {
            atomic_store(&own_slot, claim_slot(book, file));
            close(file);
        }
        pthread_mutex_unlock(&locking);
    }
    int slot = atomic_load(&own_slot);
    return slot == NO_SLOT ? NULL : &book->held[share][slot];
}

/* A read lock keeps a new owner out of the slot while we clear it, and does not hide it from another sweeper. */
static void strike_off_the_dead(struct ledger *book, int share)
{
    pthread_mutex_lock(&locking);
    int file = open_beside_library("ledger", O_RDONLY);
    if (file >= 0) {
        for (int slot = 0, count = slot_count(book); slot < count; slot++)
            if (atomic_load(&book->held[share][slot]) && lock_slot(file, slot, F_RDLCK))
                atomic_store(&book->held[share][slot], 0);
        close(file);
    }
    pthread_mutex_unlock(&locking);
}

static uint64_t used(struct ledger *book, int share)
{
    const struct share *limit = &limits()->shares[share];
    uint64_t sum = is_ahead(limit->unseen_until) ? limit->unseen_bytes : 0;
    for (int slot = 0, count = slot_count(book); slot < count; slot++)
        sum = plus(sum, atomic_load(&book->held[share][slot]));
    return sum;
}

static bool fits(int share, uint64_t bytes)
{
    return plus(used(ledger(), share), bytes) <= limits()->shares[share].limit_bytes;
}

uint64_t ledger_room(int share)
{
    struct ledger *book = ledger();
    if (!book)
        return 0;
    strike_off_the_dead(book, share);
    return minus(limits()->shares[share].limit_bytes, used(book, share));
}

/* Claim first and check afterwards: of two processes that race, at least one sees the other's claim. If both do,
 * both step back and try again. */
bool ledger_take(int share, uint64_t bytes)
{
    if (!bytes)
        return true;
    _Atomic uint64_t *counter = own_counter(share);
    for (int try = 0; counter && try < CONTESTED_TRIES; try++) {
        if (!fits(share, bytes) && ledger_room(share) < bytes)
            return false;
        atomic_fetch_add(counter, bytes);
        if (fits(share, 0))
            return true;
        atomic_fetch_sub(counter, bytes);
        sched_yield();
    }
    return false;
}

void ledger_force(int share, uint64_t bytes)
{
    _Atomic uint64_t *counter = bytes ? own_counter(share) : NULL;
    if (counter)
        atomic_fetch_add(counter, bytes);
}

/* Never below zero: a forked child may free what its parent was charged for. */
void ledger_give_back(int share, uint64_t bytes)
{
    _Atomic uint64_t *counter = bytes ? own_counter(share) : NULL;
    uint64_t held = counter ? atomic_load(counter) : 0;
    while (held && !atomic_compare_exchange_weak(counter, &held, minus(held, bytes)))
        continue;
}
