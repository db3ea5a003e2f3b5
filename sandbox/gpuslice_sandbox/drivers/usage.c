/* One mapped file, and no daemon: whoever looks next works out what the card has done meanwhile.
 * A process holds a lock on its slot's byte, which tells others both that it lives and what its PID is. */
#include "usage.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <time.h>

struct tenant { uint64_t bytes, queued_ns, busy_ns; };
struct node {
    unsigned slots;
    struct { uint64_t worked_until; struct tenant tenants[MAX_PROCESSES]; } cards[MAX_CARDS];
};
enum { WHOLE_NODE = MAX_PROCESSES }; /* The byte whose lock guards all of it. */

static struct node *node;
static int slot_file = -1, guard_file = -1, own_slot = -1;
static pthread_mutex_t threads = PTHREAD_MUTEX_INITIALIZER;

uint64_t monotonic_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static int lock_byte(int file, int command, short type, unsigned byte, int *holder)
{
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    int failed = fcntl(file, command, &range);
    if (holder)
        *holder = range.l_type == F_UNLCK ? -1 : range.l_pid;
    return failed;
}

bool usage_open(void)
{
    pthread_mutex_lock(&threads);
    if (!node) {
        char path[4096];
        snprintf(path, sizeof path, "%s/usage", driver_folder());
        slot_file = open(path, O_RDWR | O_CLOEXEC);
        guard_file = open(path, O_RDWR | O_CLOEXEC);
        void *mapped = ftruncate(slot_file, sizeof *node)
                           ? MAP_FAILED
                           : mmap(NULL, sizeof *node, PROT_READ | PROT_WRITE, MAP_SHARED, slot_file, 0);
        node = mapped == MAP_FAILED ? NULL : mapped;
    }
    pthread_mutex_unlock(&threads);
    return node != NULL;
}

/* Closing any descriptor of the file drops the process's lock, so one that uses CUDA keeps them all. */
void usage_close(void)
{
    if (!node)
        return;
    for (unsigned slot = 0; slot < node->slots; slot++) {
        int holder;
        lock_byte(guard_file, F_OFD_GETLK, F_WRLCK, slot, &holder);
        if (holder == getpid())
            return;
    }
    munmap(node, sizeof *node);
    close(slot_file);
    close(guard_file);
    node = NULL;
}

static void enter(void)
{
    pthread_mutex_lock(&threads);
    while (lock_byte(guard_file, F_OFD_SETLKW, F_WRLCK, WHOLE_NODE, NULL))
        usleep(100);
}

static void leave(void)
{
    lock_byte(guard_file, F_OFD_SETLK, F_UNLCK, WHOLE_NODE, NULL);
    pthread_mutex_unlock(&threads);
}

static struct tenant *tenants(const struct card *card) { return node->cards[card->minor % MAX_CARDS].tenants; }

static struct tenant *own(const struct card *card)
{
    for (unsigned slot = 0; own_slot < 0 && slot < MAX_PROCESSES; slot++) {
        if (lock_byte(slot_file, F_SETLK, F_WRLCK, slot, NULL) == 0) {
            own_slot = slot;
            node->slots = slot < node->slots ? node->slots : slot + 1;
            for (int each = 0; each < MAX_CARDS; each++)
                if (node->cards[each].tenants[slot].bytes || node->cards[each].tenants[slot].queued_ns)
                    node->cards[each].tenants[slot].bytes = node->cards[each].tenants[slot].queued_ns = 0;
        }
    }
    if (own_slot < 0)
        abort();
    return &tenants(card)[own_slot];
}

/* Returns its PID, or -1 after clearing a dead one's slot. */
static int check_alive(const struct card *card, unsigned slot)
{
    int holder = -1;
    if (tenants(card)[slot].bytes)
        lock_byte(guard_file, F_OFD_GETLK, F_WRLCK, slot, &holder);
    if (holder < 0)
        tenants(card)[slot].bytes = tenants(card)[slot].queued_ns = 0;
    return holder;
}

static uint64_t held(const struct card *card, bool of_the_living)
{
    uint64_t bytes = card->unmanaged_mib * MIB;
    for (unsigned slot = 0; slot < node->slots; slot++)
        if (!of_the_living || check_alive(card, slot) >= 0)
            bytes += tenants(card)[slot].bytes;
    return bytes;
}

static void catch_up(const struct card *card)
{
    uint64_t *until = &node->cards[card->minor % MAX_CARDS].worked_until, now = monotonic_ns();
    struct tenant *all = tenants(card);
    for (uint64_t left = now - *until;;) {
        uint64_t busy = 0, shortest = UINT64_MAX;
        for (unsigned slot = 0; slot < node->slots; slot++) {
            busy += all[slot].queued_ns > 0;
            shortest = all[slot].queued_ns && all[slot].queued_ns < shortest ? all[slot].queued_ns : shortest;
        }
        if (!busy || left < busy)
            break;
        uint64_t each = left / busy < shortest ? left / busy : shortest;
        for (unsigned slot = 0; slot < node->slots; slot++) {
            all[slot].busy_ns += all[slot].queued_ns ? each : 0;
            all[slot].queued_ns -= all[slot].queued_ns ? each : 0;
        }
        left -= each * busy;
    }
    *until = now;
}

bool usage_take(const struct card *card, uint64_t bytes)
{
    uint64_t capacity = (card->memory_mib - card->reserved_mib) * MIB;
    enter();
    struct tenant *tenant = own(card);
    bool fits = bytes <= capacity && (held(card, false) <= capacity - bytes || held(card, true) <= capacity - bytes);
    tenant->bytes += fits ? bytes : 0;
    leave();
    if (!fits)
        fputs("simulated driver: the card is full\n", stderr);
    return fits;
}

void usage_give_back(const struct card *card, uint64_t bytes)
{
    enter();
    own(card)->bytes -= bytes;
    leave();
}

uint64_t usage_queue(const struct card *card, uint64_t work_ns)
{
    enter();
    catch_up(card);
    uint64_t queued = own(card)->queued_ns += work_ns;
    leave();
    return queued;
}

unsigned usage_list(const struct card *card, struct use uses[MAX_PROCESSES])
{
    unsigned count = 0;
    enter();
    catch_up(card);
    for (unsigned slot = 0; slot < node->slots; slot++) {
        int pid = check_alive(card, slot);
        if (pid >= 0)
            uses[count++] = (struct use){pid, slot, tenants(card)[slot].bytes, tenants(card)[slot].busy_ns};
    }
    leave();
    return count;
}

uint64_t usage_used_bytes(const struct card *card)
{
    enter();
    uint64_t bytes = held(card, true);
    leave();
    return bytes;
}
