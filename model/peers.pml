/*
 * Sentinels that list peers which are gone. The group splits in two, and a client
 * on each side asks the Sentinels there. They must not both confirm a master.
 * groups.pml shows why that is enough.
 *
 * The Sentinels list up to GONE peers that were replaced. On each side, one may have
 * been replaced or reset since the split, and then lists only that side.
 */

#include "common.pml"

#ifndef SIZE
#define SIZE 5 /* The Sentinels that run. */
#endif
#ifndef SEEN
#define SEEN 3 /* How many each client lists, or has had answering at once. */
#endif
#define GONE 6

/* Faults. */
#define two_enough 1 /* Two Sentinels may leave the others out of the count. */
#define no_memory  2 /* So may any three, however many the client has seen. */

/* Limits. */
#define large 1 /* Six Sentinels run, and the clients have seen only three. */

/* Goals. */
#define many_gone 1 /* A client confirms a master though its side is no majority of the longest list. */

#if LIMIT == large
#define RUNNING 6
#else
#define RUNNING SIZE
#endif

byte side[CLIENTS], gone, i;
bool renewed[CLIENTS]; /* A Sentinel on this side lists just this side. */

#define LONGEST(c)  (renewed[c] && side[c] == 1 -> 1 : RUNNING + gone)
#define MAJORITY(c) (2 * side[c] > MAX(LONGEST(c), SEEN))
#define WHOLE(c)    (renewed[c] && side[c] >= (FAULT == two_enough -> 2 : 3) && (2 * side[c] > SEEN || FAULT == no_memory))
#define CONFIRMS(c) (MAJORITY(c) || WHOLE(c))

active proctype world() {
	select (gone : 0 .. GONE);
	select (i : 0 .. RUNNING);
	side[0] = i; side[1] = RUNNING - i;
	select (i : 0 .. 3);
	renewed[0] = i % 2; renewed[1] = i / 2;
	reached = GOAL == many_gone && CONFIRMS(0) && !MAJORITY(0);
	JUDGE(CONFIRMS(0), CONFIRMS(1))
}
