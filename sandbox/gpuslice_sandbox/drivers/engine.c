#include "engine.h"

#define EACH_ENGINE(engine, all)                                                           \
    for (struct engine *engine = (all)->cards; engine < (all)->cards + MAX_CARDS; engine++) \
        if (engine->period_ns)
#define EACH_QUEUE(queue, engine, all) \
    for (struct queue *queue = (engine)->queues; queue < (engine)->queues + (all)->slots; queue++)

static uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }
static bool has_meeting(const struct queue *queue) { return queue->meetings_done < queue->meetings_asked; }

/* The work that it can do before its queue is empty or it has to wait. */
static uint64_t runnable_ns(const struct queue *queue)
{
    uint64_t end = has_meeting(queue) ? queue->meetings_at_ns[queue->meetings_done % QUEUED_MEETINGS] : queue->asked_ns;
    return end - queue->done_ns;
}

static bool spins(const struct queue *queue) { return has_meeting(queue) && !runnable_ns(queue); }
static bool is_busy(const struct queue *queue) { return has_meeting(queue) || runnable_ns(queue); }

static unsigned busy_count(struct engines *all, struct engine *engine)
{
    unsigned count = 0;
    EACH_QUEUE(queue, engine, all)
        count += is_busy(queue);
    return count;
}

static bool end_meeting_if_all_have_come(struct engines *all, uint64_t job, uint64_t ranks)
{
    uint64_t there = 0;
    EACH_ENGINE(engine, all)
        EACH_QUEUE(queue, engine, all)
            there += queue->job == job && spins(queue);
    if (there < ranks)
        return false;
    EACH_ENGINE(engine, all)
        EACH_QUEUE(queue, engine, all)
            queue->meetings_done += queue->job == job && spins(queue);
    return true;
}

static bool end_a_meeting(struct engines *all)
{
    EACH_ENGINE(engine, all)
        EACH_QUEUE(queue, engine, all)
            if (spins(queue) && end_meeting_if_all_have_come(all, queue->job, queue->ranks))
                return true;
    return false;
}

/* A real card gives each a turn of a few milliseconds, so whose it is at a tick is a matter of chance. */
static int whose_turn(struct engines *all, struct engine *engine)
{
    unsigned count = busy_count(all, engine);
    uint64_t noise = engine->next_tick_ns;
    for (int round = 0; round < 3; round++)
        noise = (noise ^ noise >> 31) * 0x9E3779B97F4A7C15ULL;
    unsigned skip = count ? (noise >> 32) % count : 0;
    EACH_QUEUE(queue, engine, all)
        if (is_busy(queue) && skip-- == 0)
            return queue - engine->queues;
    return NOBODY;
}

static void tick(struct engines *all, struct engine *engine, uint64_t now_ns, uint64_t wall_ns)
{
    engine->ticks[engine->tick_count++ % KEPT_TICKS] = (struct tick){
        .wall_us = (wall_ns - (now_ns - engine->next_tick_ns)) / 1000,
        .percent = least(100, (engine->busy_ns * 100 + engine->period_ns / 2) / engine->period_ns),
        .slot = whose_turn(all, engine),
    };
    engine->busy_ns = 0;
    engine->next_tick_ns += engine->period_ns;
}

/* How long until a queue ends, or reaches a meeting. */
static uint64_t until_a_change(struct engines *all)
{
    uint64_t soonest = UINT64_MAX;
    EACH_ENGINE(engine, all) {
        unsigned count = busy_count(all, engine);
        EACH_QUEUE(queue, engine, all)
            if (runnable_ns(queue))
                soonest = least(soonest, runnable_ns(queue) * count);
    }
    return soonest;
}

static void work(struct engines *all, struct engine *engine, uint64_t from_ns, uint64_t to_ns, uint64_t now_ns,
                 uint64_t wall_ns)
{
    unsigned count = busy_count(all, engine);
    uint64_t counted_ns = from_ns, kept_ns = KEPT_TICKS * engine->period_ns;
    if (engine->next_tick_ns + kept_ns < to_ns) { /* Nobody has looked for long: skips the ticks that would be lost. */
        engine->next_tick_ns += (to_ns - kept_ns - engine->next_tick_ns) / engine->period_ns * engine->period_ns;
        counted_ns = engine->next_tick_ns - engine->period_ns;
    }
    while (engine->next_tick_ns <= to_ns) {
        engine->busy_ns += count ? engine->next_tick_ns - counted_ns : 0;
        counted_ns = engine->next_tick_ns;
        tick(all, engine, now_ns, wall_ns);
    }
    engine->busy_ns += count ? to_ns - counted_ns : 0;
    if (count)
        EACH_QUEUE(queue, engine, all)
            if (runnable_ns(queue))
                queue->done_ns += (to_ns - from_ns) / count;
}

void engines_run(struct engines *all, uint64_t now_ns, uint64_t wall_ns)
{
    for (uint64_t time = least(all->worked_until, now_ns);;) {
        while (end_a_meeting(all))
            continue;
        if (time == now_ns)
            break;
        uint64_t next = time + least(now_ns - time, until_a_change(all));
        EACH_ENGINE(engine, all)
            work(all, engine, time, next, now_ns, wall_ns);
        time = next;
    }
    all->worked_until = now_ns;
}
