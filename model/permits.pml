/*
 * A semaphore with counted permits. The weights of the valid leases must never add
 * up to more than its size.
 *
 * A client wins by a try: a shortcut or a census. README.md has their rules. A shortcut
 * must win within a time S, and a name is shaken for S before and after a lapse.
 *
 * The model leaves out what cannot help a run to break the limit:
 *
 * - Attempts and leases that end before the limit is broken. Their seats only make
 *   nodes refuse, digests differ and counts rise. So nobody releases, and a holder
 *   always keeps a majority.
 * - Waiting for answers. A deadline starts with its seat and ends with it, and a try
 *   wins as soon as it can. A try names at its start the nodes whose answers it will
 *   use. The other answers are lost or late.
 * - Stored requests. An acquire, a hand-off or a spread may run at any time.
 * - Ticks. A lapse fails each shortcut that "shaken" would have stopped.
 * - Lapses before a census. Its counters are from the moment when it begins.
 * - Seats that a listing need not have. The first page is read when the census
 *   begins, and a seat is listed only if it stays until the last page.
 *
 * A set of clients is a bit mask.
 */

#include "common.pml"

#undef CLIENTS
#ifdef FOUR /* Four clients in place of three. */
#define CLIENTS 4
#else
#define CLIENTS 3
#endif
#ifndef NODES
#define NODES 3
#endif
#ifndef SIZE
#define SIZE (CLIENTS - 1)
#endif
#ifndef HEAVY
#define HEAVY 0 /* So many clients have weight 2, from client 0 on. The rest have 1. */
#endif
#ifndef OPEN
#define OPEN CLIENTS /* How many tries may be open at once. A census that wins as it begins is never open. */
#endif
#ifndef LOOSE
#define LOOSE false /* A node admits everybody. It gives a digest, also to a repeated acquire, only if its seats fit. */
#endif

/* Faults. */
#define count_only     1  /* A client wins as soon as a majority has admitted it. */
#define any_digest     2  /* A shortcut does not compare the digests. */
#define first_union    3  /* Grants list the other seats, and a client wins if all that they list fit. */
#define no_shaken      4  /* A node gives a digest just after a lapse. */
#define shaken_dropped 5  /* It does so if the lapse left the name with no seat. */
#define ending_seat    6  /* It gives a digest though another seat ends within S. */
#define no_time_limit  7  /* A shortcut counts grants from any send, however old. */
#define dead_digest    8  /* It counts a grant whose deadline has passed. */
#define dead_answer    9  /* A census counts a node whose deadline has passed. */
#define no_seat        10 /* It also counts the answer of a node that lacks the client's seat. */
#define late_grant     11 /* It also counts a node whose grant came after it began. */
#define few_answers    12 /* It needs no majority of usable answers. */
#define most_answers   13 /* It leaves out a holder that most answers lack, though they are no majority of all nodes. */
#define no_counter     14 /* It ignores the lapse counter, or reads it with the first page. */
#define counts_seats   15 /* The counter rises by 1 for a seat of any weight. */
#define no_guard       16 /* A node grants after a restart while deadlines on it are live. */
#define early_send     17 /* A shortcut counts a request that was sent before a guard ended. */
#define early_census   18 /* A census does. */
#define short_guard    19 /* A guard is shorter than S. */
#define no_size        20 /* A node admits everybody, and gives a digest though its seats do not fit. */

/* Goals. */
#define by_shortcut 1 /* A shortcut wins beside another lease. */
#define by_census   2 /* A census does. */
#define left_out    3 /* A census wins only because it leaves out a seat that a majority has answered without. */
#define with_rise   4 /* A census wins though a counter has risen. */
#define all_taken   5 /* Two or more leases have all the permits. */

#define MAJORITY   (NODES / 2 + 1)
#define BIT(c)     (1 << (c))
#define HAS(s, c)  ((s) >> (c) & 1)
#define WEIGHT(c)  (1 + ((c) < HEAVY))
#define COUNT(s)   (HAS(s, 0) + HAS(s, 1) + HAS(s, 2) + HAS(s, 3))
#define WEIGHTS(s) (COUNT(s) + COUNT((s) & (BIT(HEAVY) - 1)))

byte seats[NODES]; /* The clients that have a seat on the node. */
byte live[NODES];  /* Those with a live deadline on it. Only no_guard makes the two differ. */

/* One of each for every link between a node and a client. */
#define AT(n, c) ((n) * CLIENTS + (c))
#define UNUSED   0
#define ASKED    1
#define ANSWERED 2
byte link[NODES * CLIENTS];   /* The node's part in the client's try. */
byte listed[NODES * CLIENTS]; /* The other seats in the node's answer to a census. */

byte shortcuts, censuses, holders; /* The clients with such a try open, and those with a lease. */
byte digest[CLIENTS];              /* The seats that a shortcut's grants have shown, and its own. 0 before the first. */
byte rise[CLIENTS];                /* The summed rise of the counters in a census. */
bool too_many;

/* Scratch: zero between steps. A step is about client c and node n, and x is a client whose try it affects. */
byte n, c, x, i, j, votes, used, seated, lacking, counted, shown, swap;
bool won, slow;

inline count_deadlines(who) {
	votes = 0;
	for (i : 0 .. NODES - 1) { votes = votes + HAS(live[i], who) }
}

inline close_try(who) {
	shortcuts = shortcuts & ~BIT(who); censuses = censuses & ~BIT(who);
	digest[who] = 0; rise[who] = 0;
	for (i : 0 .. NODES - 1) { link[AT(i, who)] = UNUSED; listed[AT(i, who)] = 0 }
	i = 0
}

inline fail(who) {
	printf("  the try of client %d fails\n", who);
	close_try(who)
}

/* Client c picks the nodes of a try, among those that are allowed. */
inline pick(allowed) {
	for (n : 0 .. NODES - 1) {
		if
		:: allowed -> printf("client %d will use node %d\n", c, n); link[AT(n, c)] = ASKED; used++; seated = seated + HAS(live[n], c)
		:: true
		fi
	}
	n = 0
}

inline begin_shortcut() {
	pick(used < MAJORITY && (LOOSE || !HAS(seats[n], c)));
	if
	:: used == MAJORITY -> printf("client %d sends an acquire\n", c); shortcuts = shortcuts | BIT(c)
	:: else -> d_step { close_try(c) }
	fi
}

inline begin_census() {
	pick(HAS(seats[n], c) || FAULT == no_seat || FAULT == late_grant);
	d_step {
		if
		:: seated >= (FAULT == few_answers -> 1 : MAJORITY) ->
			printf("client %d begins a census\n", c);
			censuses = censuses | BIT(c);
			for (i : 0 .. NODES - 1) { listed[AT(i, c)] = (link[AT(i, c)] == ASKED -> seats[i] & ~BIT(c) : 0) }
		:: else -> close_try(c)
		fi;
		i = 0
	}
}

/* Node n gives client c a seat: for an acquire, a hand-off or a spread. */
#define FITS   (WEIGHTS(seats[n] | BIT(c)) <= SIZE)
#define AGREES (digest[c] == 0 || digest[c] == seats[n] || FAULT == any_digest || FAULT == first_union && WEIGHTS(digest[c] | seats[n]) <= SIZE)
inline grant() {
	printf("node %d admits client %d\n", n, c);
	seats[n] = seats[n] | BIT(c); live[n] = live[n] | BIT(c);
	if
	:: HAS(shortcuts, c) && link[AT(n, c)] == ASKED ->
		if
		:: (FITS || FAULT == no_size) && AGREES -> digest[c] = digest[c] | seats[n]; link[AT(n, c)] = ANSWERED
		:: else -> fail(c)
		fi
	:: FAULT == late_grant && HAS(censuses, c) && link[AT(n, c)] == ASKED -> listed[AT(n, c)] = seats[n] & ~BIT(c)
	:: else
	fi
}

inline drop_seat() {
	seats[n] = seats[n] & ~BIT(c); live[n] = live[n] & ~BIT(c)
}

/* Client x has a try that uses node n, and the seat of client c has just lapsed there. */
#define SHAKEN_AFTER  (FAULT != no_shaken && FAULT != no_time_limit && (FAULT != shaken_dropped || seats[n] > 0))
#define SHAKEN_BEFORE (FAULT != ending_seat && FAULT != no_time_limit && HAS(digest[x], c))
#define OWN_NEEDED    (FAULT != (HAS(shortcuts, x) -> dead_digest : dead_answer))
inline notice_lapse() {
	if
	:: x == c && OWN_NEEDED -> d_step { fail(x) }
	:: x != c && HAS(shortcuts, x) && (link[AT(n, x)] == ASKED -> SHAKEN_AFTER : SHAKEN_BEFORE) -> d_step { fail(x) }
	:: x == c && !OWN_NEEDED && HAS(censuses, x) -> link[AT(n, x)] = ANSWERED
	:: x != c && HAS(censuses, x) && link[AT(n, x)] == ASKED ->
		if
		:: printf("  client %d has read the last page before that\n", x); link[AT(n, x)] = ANSWERED
		:: listed[AT(n, x)] = listed[AT(n, x)] & ~BIT(c);
			rise[x] = rise[x] + (FAULT == no_counter || !HAS(seats[n], x) -> 0 : (FAULT == counts_seats -> 1 : WEIGHT(c)));
			if
			:: WEIGHT(x) + rise[x] > SIZE -> d_step { fail(x) }
			:: else
			fi
		fi
	:: else
	fi
}

inline lapse() {
	printf("the seat of client %d lapses on node %d\n", c, n);
	drop_seat();
	for (x : 0 .. CLIENTS - 1) {
		if
		:: link[AT(n, x)] != UNUSED -> notice_lapse()
		:: else
		fi
	}
	x = 0
}

/*
 * A restart and its whole guard are one step, as the node decides nothing in between.
 * Client c loses its seat, with no lapse counted. The other seats are written back.
 */
inline restart() {
	printf("node %d restarts, and its guard ends without the seat of client %d\n", n, c);
	drop_seat();
	for (x : 0 .. CLIENTS - 1) {
		if
		:: link[AT(n, x)] == UNUSED
		:: link[AT(n, x)] != UNUSED && x == c -> fail(x)
		:: link[AT(n, x)] != UNUSED && x != c ->
			if
			:: HAS(shortcuts, x) && FAULT != (link[AT(n, x)] == ASKED -> early_send : short_guard) -> fail(x)
			:: HAS(censuses, x) && link[AT(n, x)] == ASKED && FAULT == early_census -> listed[AT(n, x)] = listed[AT(n, x)] & ~BIT(c)
			:: HAS(censuses, x) && FAULT != early_census -> link[AT(n, x)] = ANSWERED /* Before the restart. */
			:: else
			fi
		fi
	}
	x = 0
}

/* Would the census of client x win if its remaining nodes answered now? */
inline count_census() {
	counted = BIT(x); shown = BIT(x); used = 0; won = true;
	for (i : 0 .. NODES - 1) {
		used = used + (link[AT(i, x)] != UNUSED);
		shown = shown | listed[AT(i, x)];
		won = won && (FAULT != late_grant || link[AT(i, x)] == UNUSED || HAS(seats[i], x))
	}
	for (j : 0 .. CLIENTS - 1) {
		lacking = used;
		for (i : 0 .. NODES - 1) { lacking = lacking - HAS(listed[AT(i, x)], j) }
		counted = counted | (lacking < (FAULT == most_answers -> used / 2 + 1 : MAJORITY) -> shown & BIT(j) : 0)
	}
	won = won && WEIGHTS(counted) + rise[x] <= SIZE
}

/* Clients of one weight are interchangeable, so they win in the order of their numbers. */
#define IN_TURN(x) (x == 0 || x == HEAVY || (holders & BIT(x) >> 1) > 0)

/* Client x wins if its try allows that. */
inline decide() {
	if
	:: HAS(censuses, x) -> count_census()
	:: HAS(shortcuts, x) -> won = true; for (i : 0 .. NODES - 1) { won = won && link[AT(i, x)] != ASKED }
	:: else -> won = FAULT == count_only && !HAS(holders, x)
	fi;
	if
	:: won -> count_deadlines(x); won = votes >= MAJORITY && !slow
	:: else
	fi;
	if
	:: won && IN_TURN(x) ->
		printf("client %d wins\n", x);
		if
		:: GOAL == by_shortcut -> reached = HAS(shortcuts, x) && holders > 0
		:: GOAL == by_census -> reached = HAS(censuses, x) && holders > 0
		:: GOAL == left_out -> reached = HAS(censuses, x) && WEIGHTS(shown) > SIZE
		:: GOAL == with_rise -> reached = rise[x] > 0
		:: GOAL == all_taken -> reached = holders > 0 && WEIGHTS(holders | BIT(x)) == SIZE
		:: else
		fi;
		holders = holders | BIT(x);
		close_try(x)
	:: won && !IN_TURN(x) -> close_try(x)
	:: else
	fi
}

/* Nodes are interchangeable too, and a fixed order saves states. -DUNFOLDED keeps their numbers, for a trace that can be read. */
#define SWAP(a, b)      swap = a; a = b; b = swap
#define LINK_RANK(n, c) (link[AT(n, c)] * 16 + listed[AT(n, c)])
#define RANK(n)         ((((seats[n] * 64 + LINK_RANK(n, 0)) * 64 + LINK_RANK(n, 1)) * 64 + LINK_RANK(n, 2)) * 64 + LINK_RANK(n, CLIENTS - 1))
inline order_nodes() {
	n = 1;
	do
	:: n == NODES -> break
	:: else ->
		if
		:: RANK(n - 1) > RANK(n) ->
			SWAP(seats[n - 1], seats[n]); SWAP(live[n - 1], live[n]);
			for (i : 0 .. CLIENTS - 1) {
				SWAP(link[AT(n - 1, i)], link[AT(n, i)]); SWAP(listed[AT(n - 1, i)], listed[AT(n, i)])
			}
			n = (n > 1 -> n - 1 : 2)
		:: else -> n++
		fi
	od
}

inline settle() {
	if
	:: FAULT == dead_answer || GOAL == with_rise -> slow = true /* These need a client that gets its answers late. */
	:: true
	fi;
	d_step {
		for (x : 0 .. CLIENTS - 1) { decide() }
		if
		:: COUNT(shortcuts | censuses) > OPEN -> fail(c)
		:: else
		fi;
		too_many = WEIGHTS(holders) > SIZE;
		assert(!too_many); assert(!reached);
#ifndef UNFOLDED
		order_nodes();
#endif
		n = 0; c = 0; x = 0; i = 0; j = 0; votes = 0; used = 0; seated = 0; lacking = 0; counted = 0; shown = 0;
		swap = 0; won = false; slow = false
	}
}

#define IDLE     (!HAS(shortcuts | censuses | holders, c))
#define MAY_LOSE (HAS(live[n], c) && (!HAS(holders, c) || votes > MAJORITY))

active proctype world() {
end:	do
	:: atomic {
		if
		:: c = 0
		:: c = 1
		:: c = 2
		:: CLIENTS > 3 -> c = 3
		fi;
		d_step { count_deadlines(c); i = 0 }
		if
		:: IDLE && COUNT(shortcuts | censuses) < OPEN -> begin_shortcut()
		:: IDLE && votes >= MAJORITY -> begin_census()
		:: do
			:: n < NODES - 1 -> n++
			:: !HAS(seats[n], c) && (FITS || LOOSE || FAULT == no_size) -> d_step { grant() }; break
			:: LOOSE && HAS(seats[n] & shortcuts, c) && link[AT(n, c)] == ASKED && FITS -> d_step { grant() }; break
			:: MAY_LOSE -> lapse(); break
			:: MAY_LOSE -> d_step { restart() }; break
			:: FAULT == no_guard && seats[n] > 0 -> printf("node %d restarts empty\n", n); seats[n] = 0; break
			:: n == NODES - 1 -> break
			od;
			n = 0
		fi;
		settle()
	}
	od
}
