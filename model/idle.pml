/*
 * A guard that a client only remembers. The holder has a very long guard, and the rival
 * a short one. Any of 3 nodes loses its data, with the holder's key and its entry. The
 * rival may never again reach a node that has the entry, so only its memory keeps it out.
 * The rival's steps are those of `learn` and `noteIdle` in internal/panel/lists.go.
 *
 * There are no ticks. The long guard never ends, nor does an entry that is in use, and the
 * short guard is over at once. guards.pml checks the times. The rival's lease is not
 * stored: it must never be able to get one while the holder's is valid.
 *
 * The nodes are alike, so node 0 is the one that both majorities share. The rival remembers
 * only its entry, since to remember more could only keep it out for longer.
 *
 * Twins of the holder come and close, which leaves an idle entry. One answer at a time is late.
 */

#include "common.pml"

#define NODES 3

/* Faults. */
#define no_memory   1 /* The rival forgets an entry that a node has lost. */
#define old_answers 2 /* Answers from before the loss count. */
#define by_arrival  3 /* An answer counts if it arrives after the loss was noticed, whenever it was asked for. */
#define one_idle    4 /* One node that shows the list as idle is enough. */
#define absent_idle 5 /* A node with no entry counts as one with an idle entry. */

/* Limits. */
#define never_seen   1 /* Node 0 loses the holder's key before the rival has read the entry there. */
#define twin_after   2 /* A twin comes and closes on a node that has lost the holder's entry. */
#define slow_attempt 3 /* An attempt keeps a minority's grant through the loss and the short guard, and then gets its majority. */

/* Goals. */
#define kept_out 1 /* The holder has a lease, and only the rival's memory keeps it out. */
#define let_go   2 /* The rival can lock after it has let go of a remembered guard. */

#define ABSENT     0
#define IDLE       1
#define IN_USE     2
#define REMEMBERED 3

#define BIT(n)      (1 << (n))
#define HAS(set, n) ((set & BIT(n)) != 0)
#define ALL         7
#define MOST(set)   ((set) == 3 || (set) >= 5)

byte entry[NODES];
byte deadlines, keys; /* The nodes where the holder has those. */
byte wiped;           /* Those that have lost its entry, since it last wrote it there. */

byte seen[NODES]; /* What the rival knows of each node's entry. */
bool outlived;    /* Node 0 has lost its data since the rival saw its entry in use. */
byte since;       /* The nodes whose last answer was asked for after the rival missed that entry. */

byte late = NODES, told; /* The node of the answer that is on its way, what it says, */
bool after;              /* and whether it was asked for after that. */

bool dropped; /* For goals. */
byte n, idle; /* Scratch: zero between steps. */
bool counts;

#define THOSE(state) ((seen[0] == state) | (seen[1] == state) << 1 | (seen[2] == state) << 2)
#define REMEMBERS    (seen[0] == REMEMBERED)
#define ONLY_MEMORY  (!HAS(keys, 0) && MOST(ALL & ~keys) && THOSE(IN_USE) == 0) /* Nothing else keeps the rival out. */
#define HOLDS        (MOST(deadlines) && HAS(deadlines, 0))

inline note_idle() {
	idle = THOSE(IDLE) | (FAULT == absent_idle -> THOSE(ABSENT) | THOSE(REMEMBERED) : 0);
	idle = idle & (FAULT == old_answers -> ALL : since);
	if
	:: REMEMBERS && (MOST(idle) || FAULT == one_idle && idle != 0) ->
		printf("  it lets go of the guard\n"); seen[0] = ABSENT; dropped = GOAL == let_go
	:: else
	fi
}

/* Takes an answer of node n. */
inline learn(answer) {
	since = since & ~BIT(n) | (counts -> BIT(n) : 0);
	seen[n] = (n == 0 && answer == ABSENT && (REMEMBERS || outlived && FAULT != no_memory) -> REMEMBERED : answer);
	outlived = outlived && n != 0;
	if
	:: answer == IDLE -> note_idle()
	:: else
	fi
}

active proctype world() {
	do
	:: atomic {
		select (n : 0 .. NODES - 1);
		if
		:: printf("the holder checks in on node %d\n", n); entry[n] = IN_USE; wiped = wiped & ~BIT(n)

		:: entry[n] == IN_USE && (MOST(deadlines) || LIMIT == slow_attempt) ->
			printf("the holder writes its key on node %d\n", n);
			deadlines = deadlines | BIT(n); keys = keys | BIT(n)

		:: deadlines == 0 && entry[n] == IN_USE && entry[(n + 1) % NODES] == IN_USE ->
			printf("the holder locks on nodes %d and %d\n", n, (n + 1) % NODES);
			deadlines = BIT(n) | BIT((n + 1) % NODES); keys = deadlines

		:: HAS(deadlines, n) ->
			printf("the holder gives up its deadline on node %d\n", n);
			deadlines = deadlines & ~BIT(n); deadlines = (MOST(deadlines) -> deadlines : 0); keys = keys & deadlines

		:: deadlines == 0 && entry[n] == IN_USE ->
			printf("the holder closes on node %d, and another like it may start\n", n);
			entry[n] = IDLE; wiped = 0

		:: entry[n] == ABSENT && (!HAS(wiped, n) || LIMIT == twin_after) -> printf("a twin comes and closes on node %d\n", n); entry[n] = IDLE

		:: entry[n] == IDLE -> printf("the idle entry on node %d lapses\n", n); entry[n] = ABSENT

		/* An answer that is on its way from there is lost. */
		:: n != 0 || !HAS(keys, 0) || seen[0] == IN_USE || LIMIT == never_seen ->
			printf("node %d loses its data\n", n);
			wiped = wiped | (entry[n] == IN_USE -> BIT(n) : 0);
			outlived = outlived || n == 0 && seen[0] == IN_USE;
			entry[n] = ABSENT; keys = keys & ~BIT(n); late = (late == n -> NODES : late)

		:: late != n -> printf("the rival reads %d on node %d\n", entry[n], n); d_step { counts = REMEMBERS; learn(entry[n]) }

		:: late == NODES -> printf("the rival asks node %d\n", n); late = n; told = entry[n]; after = REMEMBERS

		:: late == n ->
			printf("the rival gets the late answer %d of node %d\n", told, n);
			d_step { counts = after || FAULT == by_arrival; learn(told); late = NODES }
		fi;
		d_step {
			told = (late == NODES -> 0 : told); after = after && late != NODES && REMEMBERS; since = (REMEMBERS -> since : 0);
			reached = ONLY_MEMORY && (GOAL == kept_out && HOLDS || dropped && !REMEMBERS);
			JUDGE(HOLDS, ONLY_MEMORY && !REMEMBERS);
			n = 0; idle = 0; counts = false
		}
	}
	od
}
