/*
 * A model that grants nothing would keep exclusion too. Each goal is a lease
 * that must be possible; it fails an assertion so that Spin stops and shows the
 * run. Goals only watch: they never change what a node or a client does.
 */

#if GOAL

bool begun; /* What the goal must remember of the run so far. */
bool reached;
byte writes[NODES]; /* A bit for each kind of message sent about client 0's present key. */

#define ALL(test)     (test(0) && test(1) && test(2))
#define ONLY(n, what) ((writes[n] & ~(1 << what)) == 0)
#define ACQUIRED(n)   ONLY(n, CONFIRMED)
#define WAS_HANDED(n) ONLY(n, HANDED)
#define JUST_LOST(n)  (node[n].guard == GUARD && node[n].owner == FREE)
#define UNGUARDED(n)  (node[n].guard == 0)

inline note_write(what) {
	writes[n] = writes[n] | (c == 0 -> 1 << what : 0)
}

inline watch_goal() {
	for (i : 0 .. NODES - 1) {
		writes[i] = (node[i].owner == ATTEMPT(0) -> writes[i] : 0)
	}
#if GOAL == lease
	/* One is won by acquires alone. */
	reached = !begun && holding[0] && ALL(ACQUIRED);
	begun = holding[0];
#elif GOAL == spread
	/* One that lacked node 2 comes to depend on it. */
	begun = holding[0] && (begun || node[2].owner == FREE);
	reached = begun && node[0].deadline[0] == 0 && ACQUIRED(2);
#elif GOAL == reclaim
	/* One outlasts the guards after all three nodes restart empty at once. */
	begun = holding[0] && (begun || ALL(JUST_LOST));
	reached = begun && ALL(UNGUARDED);
#elif GOAL == hand_off
	/* One follows the other client's, on published grants alone. */
	begun = begun || holding[1];
	reached = begun && holding[0] && ALL(WAS_HANDED);
#endif
	assert(!reached)
}

#else

#define note_write(what) skip
#define watch_goal()     skip

#endif
