/* Decide whether buffers fit under a capacity, by a complete depth-first search that can pause.
 *
 * The plan grows upwards. An unplaced buffer's `offset` is the top of its highest placed neighbor.
 * A node takes a buffer that no neighbor can start below, and either places it there or blocks it,
 * which says that it will rest on a buffer that is not placed yet. Some best plan has every buffer
 * resting on the floor or on another, so nothing is lost.
 *
 * Buffers are sorted by `lower`, are not empty, and their sizes sum to less than 2^60.
 */
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define NEVER (INT64_MAX / 2)
#define MEMO_SLOTS 65536
/* What each flush edge adds to a buffer's priority, whose unit is a factor of e in lifetime. */
#define FLUSH_BONUS 2.0

typedef enum { PAUSED, FOUND, IMPOSSIBLE, OUT_OF_MEMORY } Status;
typedef enum { FREE, BLOCKED, PLACED } State;
typedef enum { FIRST_BRANCH, LAST_BRANCH, SPLIT } FrameKind;

typedef struct { int64_t lower, upper, size; } Buffer;
typedef struct { int first, end; } Range;
typedef struct { int64_t offset; int buffer; State state; } Change;
typedef struct { int64_t release; int head; } Level;
typedef struct { Range part; FrameKind kind; int buffer; size_t change_count; uint64_t hash; } Frame;

typedef struct {
    /* The caller's arrays. */
    const Buffer *buffers;
    const double *priority;
    double *failures; /* by step: how often it has overflowed; outlives a restart */
    int64_t *offset;
    int64_t capacity;
    double reserve;

    /* The path to this node. */
    State *state;
    Range part; /* the buffers that are being solved */
    Change *changes;
    Frame *frames;
    size_t change_count, change_room, depth, frame_room;
    uint64_t *memo; /* hashes of the states that have failed */

    /* Worked out afresh at each node. */
    int *members, member_count; /* the part's unplaced buffers */
    Range steps;
    int64_t *release;           /* by buffer: the lowest offset still possible */
    int64_t *floor, *ceiling;   /* by step: the least release; the capacity less unplaced bytes */
    int *queue, *next, *slots;
    Level *levels;
} Search;

static uint64_t mix(uint64_t x) {
    x = (x ^ x >> 32) * 0x9e3779b97f4a7c15u;
    x = (x ^ x >> 29) * 0xbf58476d1ce4e5b9u;
    return x ^ x >> 32;
}

static bool meet(const Buffer *a, const Buffer *b) {
    return (a->lower < b->upper) & (b->lower < a->upper);
}

static void change(Search *s, int i, int64_t offset, State state) {
    s->changes[s->change_count++] = (Change){s->offset[i], i, s->state[i]};
    s->offset[i] = offset;
    s->state[i] = state;
}

static void place(Search *s, int i) {
    const Buffer *buffer = &s->buffers[i];
    int64_t top = s->offset[i] + buffer->size;
    change(s, i, s->offset[i], PLACED);
    for (int m = 0; m < s->member_count; m++) {
        int j = s->members[m];
        const Buffer *other = &s->buffers[j];
        if (j == i || !meet(buffer, other) || s->offset[j] >= top) continue;
        /* Two that touch and have one lifetime can swap, so only one of their orders is tried. */
        bool twin = other->lower == buffer->lower && other->upper == buffer->upper;
        change(s, j, top, twin && s->priority[j] > s->priority[i] ? BLOCKED : FREE);
    }
}

/* Go back to the last open choice and take its other branch. */
static Status backtrack(Search *s) {
    for (; s->depth; s->depth--) {
        Frame *frame = &s->frames[s->depth - 1];
        if (frame->kind != FIRST_BRANCH) {
            s->memo[frame->hash % MEMO_SLOTS] = frame->hash;
            continue;
        }
        while (s->change_count > frame->change_count) {
            Change old = s->changes[--s->change_count];
            s->offset[old.buffer] = old.offset;
            s->state[old.buffer] = old.state;
        }
        frame->kind = LAST_BRANCH;
        s->part = frame->part;
        change(s, frame->buffer, s->offset[frame->buffer], BLOCKED);
        return PAUSED;
    }
    return IMPOSSIBLE;
}

/* A part is solved. Its choices cannot matter to the other parts, so none is ever revisited. */
static Status leave_part(Search *s) {
    while (s->depth && s->frames[s->depth - 1].kind != SPLIT) s->depth--;
    if (!s->depth) return FOUND;
    s->part = s->frames[--s->depth].part;
    return PAUSED;
}

/* Of the groups of members that share no step, the one that has failed most. Sets `steps`. */
static Range hardest_group(Search *s) {
    Range hardest = {0, 0};
    double most = -1;
    for (int m = 0; m < s->member_count;) {
        Range group = {s->members[m], 0};
        Range steps = {s->buffers[group.first].lower, s->buffers[group.first].upper};
        for (; m < s->member_count && s->buffers[s->members[m]].lower < steps.end; m++) {
            int i = s->members[m];
            if (s->buffers[i].upper > steps.end) steps.end = s->buffers[i].upper;
            group.end = i + 1;
        }
        for (int t = steps.first; t < steps.end; t++) {
            if (s->failures[t] <= most) continue;
            most = s->failures[t];
            hardest = group;
            s->steps = steps;
        }
    }
    return hardest;
}

/* The lowest top of a free neighbor of blocked buffer i. It is -1 if i fits under all of its
 * neighbors: a plan that left that gap empty is no better than one that fills it. */
static int64_t lowest_support(const Search *s, int i) {
    const Buffer *buffer = &s->buffers[i];
    int64_t support = NEVER, lowest = NEVER;
    for (int m = 0; m < s->member_count && s->buffers[s->members[m]].lower < buffer->upper; m++) {
        int j = s->members[m];
        if (j == i || !meet(buffer, &s->buffers[j])) continue;
        int64_t top = s->offset[j] + s->buffers[j].size;
        if (s->offset[j] < lowest) lowest = s->offset[j];
        if (s->state[j] == FREE && top < support) support = top;
    }
    return lowest >= s->offset[i] + buffer->size ? -1 : support;
}

/* Set `release`. Blocked buffers may rest on each other, so theirs are shortest paths. */
static bool find_releases(Search *s) {
    int *waiting = s->queue, count = 0;
    for (int m = 0; m < s->member_count; m++) {
        int i = s->members[m];
        s->release[i] = s->state[i] == BLOCKED ? lowest_support(s, i) : s->offset[i];
        if (s->release[i] < 0) return false;
        if (s->state[i] == BLOCKED) waiting[count++] = i;
    }
    while (count) {
        int lowest = 0;
        for (int w = 1; w < count; w++)
            if (s->release[waiting[w]] < s->release[waiting[lowest]]) lowest = w;
        int i = waiting[lowest];
        waiting[lowest] = waiting[--count];
        if (s->release[i] == NEVER) return false;
        if (s->release[i] <= s->offset[i]) s->release[i] = s->offset[i] + 1;
        int64_t top = s->release[i] + s->buffers[i].size;
        for (int w = 0; w < count; w++) {
            int j = waiting[w];
            if (top < s->release[j] && meet(&s->buffers[i], &s->buffers[j])) s->release[j] = top;
        }
    }
    return true;
}

/* Link the members into one list for each release, highest first, and count the lists.
 * Releases are far fewer than members, so this beats sorting the members. */
static int sort_into_levels(Search *s) {
    int count = 0;
    size_t mask = 1;
    while (mask < 2u * s->member_count) mask = 2 * mask + 1;
    memset(s->slots, -1, (mask + 1) * sizeof *s->slots);
    for (int m = 0; m < s->member_count; m++) {
        int i = s->members[m];
        size_t slot = mix(s->release[i]) & mask;
        while (s->slots[slot] >= 0 && s->levels[s->slots[slot]].release != s->release[i])
            slot = (slot + 1) & mask;
        if (s->slots[slot] < 0) {
            s->slots[slot] = count;
            s->levels[count++] = (Level){s->release[i], -1};
        }
        s->next[i] = s->levels[s->slots[slot]].head;
        s->levels[s->slots[slot]].head = i;
    }
    for (int k = 1; k < count; k++) {
        Level level = s->levels[k];
        int at = k;
        for (; at && s->levels[at - 1].release < level.release; at--)
            s->levels[at] = s->levels[at - 1];
        s->levels[at] = level;
    }
    return count;
}

static void record_failure(Search *s, const Buffer *buffer, int64_t release) {
    int count = 0;
    for (int64_t t = buffer->lower; t < buffer->upper; t++) count += s->ceiling[t] < release;
    for (int64_t t = buffer->lower; t < buffer->upper; t++)
        if (s->ceiling[t] < release) s->failures[t] += 1.0 / count;
}

/* The bound: at each step and for each height, the buffers released at or above that height must
 * fit between it and the capacity. Sets `floor`. */
static bool steps_fit(Search *s) {
    int64_t *restrict ceiling = s->ceiling, *restrict floor = s->floor;
    for (int t = s->steps.first; t < s->steps.end; t++) ceiling[t] = s->capacity;
    int level_count = sort_into_levels(s);
    for (int k = 0; k < level_count; k++) {
        int64_t release = s->levels[k].release;
        for (int i = s->levels[k].head; i >= 0; i = s->next[i]) {
            Buffer buffer = s->buffers[i];
            int64_t need = buffer.size + (int64_t)(buffer.size * s->reserve);
            int64_t signs = 0; /* an OR vectorizes where a 64-bit comparison does not */
            for (int64_t t = buffer.lower; t < buffer.upper; t++) {
                ceiling[t] -= need;
                floor[t] = release;
                signs |= ceiling[t] - release;
            }
            if (signs < 0) {
                record_failure(s, &buffer, release);
                return false;
            }
        }
    }
    return true;
}

/* On a flat floor, a buffer that spans the part may as well lie at the bottom. -1 if none does. */
static int forced_buffer(const Search *s) {
    int best = -1;
    for (int m = 0; m < s->member_count; m++) {
        int i = s->members[m];
        if (s->state[i] != FREE || s->offset[i] != s->offset[s->members[0]]) return -1;
        bool spans = s->buffers[i].lower == s->steps.first && s->buffers[i].upper == s->steps.end;
        if (spans && (best < 0 || s->priority[i] > s->priority[best])) best = i;
    }
    return best;
}

/* Up to two points for a side: it touches a wall, and its top is level with that wall's. */
static int flush_points(const Search *s, int i, int64_t beside) {
    if (beside < s->steps.first || beside >= s->steps.end) return 1;
    int64_t wall = s->floor[beside];
    return (wall > s->offset[i]) + (wall == s->offset[i] + s->buffers[i].size);
}

/* Take the lowest step, the one that has failed most among equals, and the best buffer for it. */
static int chosen_buffer(const Search *s) {
    int step = s->steps.first;
    for (int t = step + 1; t < s->steps.end; t++) {
        bool level = s->floor[t] == s->floor[step];
        if (level ? s->failures[t] > s->failures[step] : s->floor[t] < s->floor[step]) step = t;
    }
    int best = -1;
    double best_score = 0;
    for (int m = 0; m < s->member_count && s->buffers[s->members[m]].lower <= step; m++) {
        int i = s->members[m];
        const Buffer *buffer = &s->buffers[i];
        /* A blocked buffer is released above its support, so it is never at the lowest floor. */
        if (buffer->upper <= step || s->release[i] != s->floor[step]) continue;
        int points = flush_points(s, i, buffer->lower - 1) + flush_points(s, i, buffer->upper);
        double score = s->priority[i] + FLUSH_BONUS * points;
        if (best < 0 || score > best_score) {
            best = i;
            best_score = score;
        }
    }
    return best;
}

/* Make room for one more node: a frame, and a change to each member. */
static bool grow_path(Search *s) {
    if (s->depth == s->frame_room) {
        s->frame_room = 2 * s->depth + 1;
        Frame *frames = realloc(s->frames, s->frame_room * sizeof *frames);
        if (!frames) return false;
        s->frames = frames;
    }
    if (s->change_count + s->member_count > s->change_room) {
        s->change_room = 2 * (s->change_count + s->member_count);
        Change *changes = realloc(s->changes, s->change_room * sizeof *changes);
        if (!changes) return false;
        s->changes = changes;
    }
    return true;
}

static Status visit(Search *s) {
    uint64_t hash = 0;
    s->member_count = 0;
    for (int i = s->part.first; i < s->part.end; i++) {
        if (s->state[i] == PLACED) continue;
        s->members[s->member_count++] = i;
        hash += mix((uint64_t)s->offset[i] * 0xd6e8feb86659fd93u + 2u * i + s->state[i] + 1);
    }
    if (!s->member_count) return leave_part(s);
    if (s->memo[hash % MEMO_SLOTS] == hash) return backtrack(s);
    if (!grow_path(s)) return OUT_OF_MEMORY;

    Range group = hardest_group(s);
    if (group.first > s->members[0] || group.end <= s->members[s->member_count - 1]) {
        s->frames[s->depth++] = (Frame){s->part, SPLIT, -1, s->change_count, hash};
        s->part = group;
        return PAUSED;
    }
    if (!find_releases(s) || !steps_fit(s)) return backtrack(s);

    int forced = forced_buffer(s);
    int buffer = forced >= 0 ? forced : chosen_buffer(s);
    FrameKind kind = forced >= 0 ? LAST_BRANCH : FIRST_BRANCH;
    s->frames[s->depth++] = (Frame){s->part, kind, buffer, s->change_count, hash};
    place(s, buffer);
    return PAUSED;
}

void search_free(Search *s) {
    void *owned[] = {s->state,   s->changes, s->frames, s->memo,  s->members, s->release, s->floor,
                     s->ceiling, s->queue,   s->next,   s->slots, s->levels,  s};
    for (size_t k = 0; k < sizeof owned / sizeof *owned; k++) free(owned[k]);
}

/* `offset` starts as zeros and ends as the plan. With a `reserve` above 0, each unplaced buffer
 * claims that share of its size on top, and IMPOSSIBLE proves nothing. NULL if memory is short. */
Search *search_new(int count, int step_count, const Buffer *buffers, const double *priority,
                   double *failures, int64_t *offset, int64_t capacity, double reserve) {
    Search *s = malloc(sizeof *s);
    if (!s) return NULL;
    *s = (Search){.buffers = buffers, .priority = priority, .failures = failures, .offset = offset,
                  .capacity = capacity, .reserve = reserve, .part = {0, count}};
#define ALLOCATE(field, length) (s->field = calloc(length, sizeof *s->field))
    if (ALLOCATE(state, count) && ALLOCATE(memo, MEMO_SLOTS) && ALLOCATE(members, count) &&
        ALLOCATE(release, count) && ALLOCATE(floor, step_count) && ALLOCATE(ceiling, step_count) &&
        ALLOCATE(queue, count) && ALLOCATE(next, count) && ALLOCATE(slots, 4 * (size_t)count) &&
        ALLOCATE(levels, count))
        return s;
    search_free(s);
    return NULL;
}

/* Visit at most `*nodes` nodes, and leave there the number that were not needed. */
int search_advance(Search *s, int64_t *nodes) {
    Status status = PAUSED;
    for (; status == PAUSED && *nodes > 0; --*nodes) status = visit(s);
    return status;
}
