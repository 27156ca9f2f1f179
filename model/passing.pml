/*
 * Passing a mutex on, with 3 nodes and 2 clients that call as often as they like. There are two searches.
 *
 * The first is of the takers. Both clients resume or release one detached lease, and a node may lose its data.
 *   - One call at most wins, unless the lease is written again on a node that lacks the note of its end.
 *   - Takers alone do not destroy the lease: when all are done, one has won or it is still there.
 *
 * With -DOLD it is of exclusion. Client 0 holds the lease and detaches it, and then both clients resume it or lock
 * the name. Anybody may spend the lease at any time, which covers every release. A node may restart
 * with its data, empty, or with the detached lease back. Two leases must never be valid at once.
 *
 * There is no clock. A deadline ends at any time, a seat only after its deadline, and a guard only when each
 * deadline has ended or has its key written back. The other models show that these orders hold.
 */

#include "common.pml"

/* Faults. */
#define swap_guarded 1  /* A node under its guard swaps. */
#define swap_any     2  /* A swap takes the place of whoever is there. */
#define spend_any    3  /* A spend removes whoever is there. */
#define restore_any  4  /* The lease is put back over whoever is there. */
#define key_first    5  /* A key leads to the lease before that has ended. */
#define no_note      6  /* A spend leaves no note. */
#define any_spend    7  /* A release counts a node where another call has spent the lease. */
#define by_reserving 8  /* A release has won once it has reserved a majority. */
#define no_reserving 9  /* A release spends at once. */
#define no_restore   10 /* A resume that fails releases its seats. */
#define gone_by_one  11 /* A taker clears the lease when one node lacks it. */
#define taken_gone   12 /* A node says "gone" while another taker has the lease there. */

/* Limits. */
#define revived_once 1 /* One win at most is also asked of a lease that has come back. */

/* Goals. */
#define resumed       1
#define released      2
#define after_restart 3 /* A resume wins after every node has restarted. */
#define after_loser   4 /* A resume wins after another has swapped a node and failed. */

#define NODES 3
#ifdef OLD
#define TAKERS false
#else
#define TAKERS true
#endif

/* Seats, takers and spenders. An orphan is an attempt that has ended. */
#define NOBODY     0
#define ATTEMPT(c) (c + 1)
#define ORPHAN     3
#define DETACHED   4

/* Answers. A yes to a swap or a lock is a deadline. */
#define YES  1
#define GONE 2

/* Phases. */
#define IDLE      0
#define PRODUCING 1
#define SWAPPING  2
#define LOCKING   3
#define HOLDING   4
#define RESERVING 5
#define SPENDING  6
#define UNDOING   7

typedef Node { byte seat, taker, spent, answer[CLIENTS]; bool guarded };
Node node[NODES + 1]; /* The last is scratch. */

byte phase[CLIENTS], wins;
bool clearing;  /* A spend is on its way to every node, and may run at any time and again. */
bool disturbed; /* Time, a lost request or a restart has had a part. */
bool forgot;    /* A node may lack the note of the lease's end for good. */
bool started, begun, broken_promise;
byte i, j; /* Scratch: zero between steps. */

#define N            node[n]
#define COUNT(test)  (test(0) + test(1) + test(2))
#define SAID_YES(k)  (node[k].answer[c] == YES)
#define SAID_GONE(k) (node[k].answer[c] == GONE)
#define INTACT(k)    (node[k].seat == DETACHED && node[k].spent == NOBODY)
#define GUARDED(k)   node[k].guarded
#define HOLDS(c)     (phase[c] == PRODUCING || phase[c] == HOLDING)
#define COUNTS(c, k) (node[k].answer[c] == YES && phase[c] <= HOLDING)
#define SEAT(c)      (phase[c] == PRODUCING -> DETACHED : ATTEMPT(c))
#define VALID(c)     (HOLDS(c) && COUNTS(c, 0) + COUNTS(c, 1) + COUNTS(c, 2) >= 2)
#define KNOWN        (phase[0] != PRODUCING || FAULT == key_first)
#define IN_THE_WAY   (N.taker != NOBODY && N.taker != ATTEMPT(c))
#define RANK(k)      (((((node[k].seat * 4 + node[k].taker) * 4 + node[k].spent) * 3 + node[k].answer[0]) * 3 + node[k].answer[1]) * 2 + node[k].guarded)

inline copy(to, from) {
	node[to].seat = node[from].seat; node[to].taker = node[from].taker; node[to].spent = node[from].spent;
	node[to].answer[0] = node[from].answer[0]; node[to].answer[1] = node[from].answer[1]; node[to].guarded = node[from].guarded
}

/* Ends every step. The nodes are alike, so it sorts them. */
inline settle() {
	d_step {
		for (i : 0 .. 2) {
			j = i % 2;
			if
			:: RANK(j) > RANK(j + 1) -> copy(NODES, j); copy(j, j + 1); copy(j + 1, NODES)
			:: else
			fi
		}
		node[NODES].seat = 0; node[NODES].taker = 0; node[NODES].spent = 0;
		node[NODES].answer[0] = 0; node[NODES].answer[1] = 0; node[NODES].guarded = false;
		JUDGE(VALID(0), VALID(1));
		broken_promise = TAKERS && (wins > 1 || !disturbed && wins == 0 && phase[0] == IDLE && phase[1] == IDLE && COUNT(INTACT) < 2);
		assert(!broken_promise);
		/* Once the lease is disturbed, anybody may clear it, so no taker need remember where it was gone. */
		disturbed = !TAKERS || disturbed || wins > 0; clearing = clearing || disturbed;
		for (i : 0 .. NODES * CLIENTS - 1) {
			j = node[i / CLIENTS].answer[i % CLIENTS];
			node[i / CLIENTS].answer[i % CLIENTS] = (disturbed && j == GONE -> 0 : j)
		}
		wins = (TAKERS -> wins : 0); forgot = TAKERS && forgot;
		n = 0; i = 0; j = 0
	}
}

inline next_phase(to) {
	phase[c] = to;
	for (i : 0 .. NODES - 1) { node[i].answer[c] = 0 }
}

/* The attempt ends. Its owner is never used again. */
inline finish() {
	next_phase(IDLE);
	for (i : 0 .. NODES - 1) {
		disturbed = disturbed || node[i].taker == ATTEMPT(c);
		node[i].seat = (node[i].seat == ATTEMPT(c) -> ORPHAN : node[i].seat);
		node[i].taker = (node[i].taker == ATTEMPT(c) -> ORPHAN : node[i].taker);
		node[i].spent = (node[i].spent == ATTEMPT(c) -> ORPHAN : node[i].spent)
	}
}

/* The node notes which release has freed the lease: the one that has reserved it, or else the asker. */
inline spend(asker) {
	if
	:: N.spent == NOBODY && FAULT != no_note -> N.spent = (N.seat != DETACHED -> ORPHAN : (N.taker != NOBODY -> N.taker : asker))
	:: else
	fi;
	N.taker = NOBODY;
	N.seat = (N.seat == DETACHED || FAULT == spend_any -> NOBODY : N.seat)
}

inline pick_node() {
	if
	:: n = 0
	:: n = 1
	:: n = 2
	fi
}

/* An answer may be lost. */
inline hear(what) {
	if
	:: N.answer[c] = what
	:: skip
	fi
}

active [CLIENTS] proctype client() {
	byte c = _pid, n;
	do
	:: atomic {
		started;
		pick_node();
		if
		:: phase[c] == IDLE && KNOWN -> phase[c] = SWAPPING
		:: phase[c] == IDLE && TAKERS -> phase[c] = (FAULT == no_reserving -> SPENDING : RESERVING)
		:: phase[c] == IDLE && !TAKERS -> phase[c] = LOCKING

		:: (phase[c] == SWAPPING && (!N.guarded || FAULT == swap_guarded) || phase[c] == RESERVING) && N.answer[c] == 0 ->
			printf("client %d asks for the lease on node %d\n", c, n);
			if
			:: N.spent != NOBODY -> clearing = true; next_phase(UNDOING)
			:: N.spent == NOBODY && IN_THE_WAY -> hear((FAULT == taken_gone -> GONE : 0))
			:: N.spent == NOBODY && !IN_THE_WAY && (N.seat == DETACHED || N.seat == ATTEMPT(c) || FAULT == swap_any) ->
				N.taker = ATTEMPT(c);
				N.seat = (phase[c] == SWAPPING -> ATTEMPT(c) : N.seat);
				hear(YES)
			:: else -> hear(GONE)
			fi

		:: (phase[c] == SWAPPING || phase[c] == RESERVING) && COUNT(SAID_GONE) >= (FAULT == gone_by_one -> 1 : 2) ->
			printf("client %d finds the lease gone, and clears the rest\n", c);
			clearing = true; next_phase(UNDOING)

		:: phase[c] == SWAPPING && COUNT(SAID_YES) >= 2 ->
			printf("client %d has resumed\n", c);
			phase[c] = HOLDING; clearing = true; wins++;
			reached = GOAL == resumed || (GOAL == after_restart || GOAL == after_loser) && begun;
			if
			:: TAKERS -> finish()
			:: else
			fi

		:: phase[c] == RESERVING && COUNT(SAID_YES) >= 2 ->
			printf("client %d has reserved a majority\n", c);
			if
			:: FAULT == by_reserving -> wins++; clearing = true; finish()
			:: else -> next_phase(SPENDING)
			fi

		/* It may do so only once the third node has failed, which is a disturbance. */
		:: phase[c] == RESERVING && COUNT(SAID_YES) == 1 && (COUNT(SAID_GONE) == 1 || disturbed) ->
			printf("client %d has reserved what it can reach\n", c);
			disturbed = true; next_phase(SPENDING)

		:: phase[c] == SPENDING && N.answer[c] == 0 ->
			printf("client %d spends on node %d\n", c, n);
			spend(ATTEMPT(c));
			hear((N.spent == ATTEMPT(c) || FAULT == any_spend -> YES : GONE))

		:: phase[c] == SPENDING ->
			printf("the release of client %d returns\n", c);
			if
			:: COUNT(SAID_YES) >= 2 -> wins++; reached = GOAL == released
			:: else -> disturbed = disturbed || COUNT(SAID_GONE) < 2 /* It does not know. */
			fi;
			clearing = true; finish()

		:: phase[c] == SWAPPING || phase[c] == RESERVING -> printf("client %d gives up\n", c); next_phase(UNDOING)

		:: phase[c] == UNDOING && (N.taker == ATTEMPT(c) || FAULT == restore_any) ->
			printf("client %d restores node %d\n", c, n);
			begun = begun || GOAL == after_loser && N.seat == ATTEMPT(c);
			N.taker = NOBODY;
			N.seat = (N.seat == ATTEMPT(c) || FAULT == restore_any -> (FAULT == no_restore -> NOBODY : DETACHED) : N.seat)

		:: phase[c] == LOCKING && !N.guarded && N.seat == NOBODY ->
			printf("client %d locks node %d\n", c, n);
			N.seat = ATTEMPT(c); N.answer[c] = YES

		:: phase[c] == LOCKING && COUNT(SAID_YES) >= 2 -> phase[c] = HOLDING

		/* The detached seat has a lower fence, so on a guarded node it gives way to a holder with a deadline. */
		:: phase[c] == HOLDING && (N.guarded -> N.answer[c] == YES && N.seat != ATTEMPT(RIVAL) : N.seat == NOBODY) ->
			printf("client %d writes its key on node %d\n", c, n);
			N.seat = ATTEMPT(c); N.answer[c] = YES

		:: COUNTS(c, n) && (phase[c] != PRODUCING || COUNT(SAID_YES) > 2) ->
			printf("the deadline of client %d on node %d passes\n", c, n);
			N.answer[c] = 0;
			if
			:: phase[c] == HOLDING && !VALID(c) -> finish()
			:: else
			fi

		:: HOLDS(c) || phase[c] == LOCKING || phase[c] == UNDOING -> printf("client %d detaches, unlocks or returns\n", c); finish()
		:: else
		fi;
		settle()
	}
	od
}

active proctype world() {
	byte n;
	atomic {
		phase[0] = (TAKERS -> IDLE : PRODUCING);
		for (i : 0 .. NODES - 1) {
			if
			:: node[i].seat = DETACHED; node[i].answer[0] = (TAKERS -> 0 : YES)
			:: i == 0
			fi
		}
		i = 0; started = true
	}
	do
	:: atomic {
		pick_node();
		if
		:: clearing && KNOWN -> printf("a spend runs on node %d\n", n); spend(ORPHAN)

		:: N.seat == NOBODY && phase[0] != PRODUCING && (!forgot || LIMIT == revived_once) ->
			printf("a late request writes the lease on node %d\n", n);
			N.seat = DETACHED

		:: N.seat != NOBODY && !(COUNTS(0, n) && N.seat == SEAT(0)) && !(COUNTS(1, n) && N.seat == SEAT(1)) ->
			printf("the seat on node %d expires or is released\n", n);
			disturbed = disturbed || N.seat == DETACHED || N.taker != NOBODY;
			forgot = forgot || N.taker == N.seat; /* Its resume may have won, and died before its spend. */
			N.taker = (N.taker == N.seat -> NOBODY : N.taker); N.seat = NOBODY

		:: N.taker != NOBODY && N.taker != N.seat -> printf("the reservation on node %d ends\n", n); N.taker = NOBODY; disturbed = true

		:: phase[0] != PRODUCING ->
			printf("node %d restarts\n", n);
			N.guarded = !TAKERS; disturbed = true;
			begun = begun || GOAL == after_restart && COUNT(GUARDED) == NODES;
			if
			:: !TAKERS
			:: N.seat = NOBODY; N.taker = NOBODY; N.spent = NOBODY; forgot = true
			:: !TAKERS -> N.seat = DETACHED; N.taker = NOBODY; N.spent = NOBODY
			fi

		:: N.guarded && (!COUNTS(0, n) || N.seat == SEAT(0)) && (!COUNTS(1, n) || N.seat == SEAT(1)) ->
			printf("the guard of node %d ends\n", n);
			N.guarded = false
		:: else
		fi;
		settle()
	}
	od
}
