/*
 * A semaphore on 3 nodes with 3 clients. The weights of the valid leases must
 * never add up to more than its size.
 *
 * A set of slots is a bit mask. There are no ticks: a client's deadline on a node
 * ends at any time, and at the latest when its key there expires. Requests, queue
 * entries and claims are not stored: whatever an attempt has sent may run at any
 * time, any number of times, or never.
 */

#include "common.pml"

#undef CLIENTS
#define CLIENTS 3
#define NODES   3

#ifndef SIZE
#define SIZE 2
#endif
#ifndef HEAVY
#define HEAVY 1 /* So many clients have weight 2, from client 0 on. The rest have 1. */
#endif
#ifndef OLD
#define OLD false /* Client 2 is of the first version: it has one slot, and sends no Move. */
#endif
#ifndef ENDINGS
#define ENDINGS true /* Keys expire, deadlines end and clients release. Most faults and goals need none of that. */
#endif
#ifndef DELAYED
#define DELAYED 1 /* How many grants may be on their way for slots that the node has taken back. */
#endif

/* Faults. */
#define count_only      1  /* A client counts the nodes that admit it, and does not compare slots. */
#define first_slot      2  /* It compares only the first slot. */
#define keep_offers     3  /* When it chooses, it keeps the grants of other slots. */
#define late_answer     4  /* After it has chosen, it accepts an answer for other slots. */
#define late_hand_off   5  /* The same for a hand-off. */
#define open_confirm    6  /* The same during the round that confirms a majority. */
#define empty_choice    7  /* With no offer left, it sends a Move for slot 0 alone. */
#define move_taken      8  /* A Move ignores that a slot is taken. */
#define spread_taken    9  /* A renewal does. */
#define first_taken     10 /* Both look only at the first slot. */
#define renew_any       11 /* A node says yes to a renewal while the owner has other slots there. */
#define second_hand_off 12 /* A hand-off gives new slots to an owner that has some. */
#define mixed_claim     13 /* A claim that is served replaces only the first of the owner's slots. */

/* Goals. */
#define all_taken  1 /* Two or more leases have all the permits. */
#define by_move    2 /* After a split vote, a lease counts a node that a Move has changed. */
#define by_claim   3 /* The same, where the Move had to wait for its slots. */
#define by_hand    4 /* A lease counts only hand-offs. */
#define by_spread  5 /* A lease counts a node that a renewal has changed. */
#define heavy      6 /* A lease of weight 2. */
#define beside_old 7 /* The old client and a new one both have a lease. */

#define WEIGHT(c) (c < HEAVY -> 2 : 1)
#define IS_OLD(c) (OLD && c == 2)
#define FIRST(s)  ((s) & -(s))
#define REST(s)   ((s) & ((s) - 1))
#define COUNT(s)  (((s) & 1) + ((s) >> 1 & 1) + ((s) >> 2 & 1) + ((s) >> 3 & 1))

/* One of each for every link between a node and a client. */
#define AT(n, c) ((n) * CLIENTS + (c))
#define HERE     AT(n, c)
byte stored[NODES * CLIENTS];  /* The slots that the node keeps for the client. */
byte counted[NODES * CLIENTS]; /* Those for which the client has a live deadline there. */
byte late[NODES * CLIENTS];    /* Those of an earlier grant that may still arrive. */
byte mark[NODES * CLIENTS];    /* What a goal or a fault must remember. Otherwise 0. */

#define WAITED 1 /* Marks. */
#define PROOF  2

byte chosen[CLIENTS];  /* The slots that its Move or its renewals ask for, or 0. */
bool holding[CLIENTS];
bool too_many;
bool split[CLIENTS];   /* For goals: it chose after a split vote. */

byte n, slots, i, swap; /* Scratch: zero between steps. */

#define TAKEN     (stored[AT(n, 0)] | stored[AT(n, 1)] | stored[AT(n, 2)])
#define OF_OTHERS (stored[AT(n, (c + 1) % CLIENTS)] | stored[AT(n, (c + 2) % CLIENTS)])
#define ON_THEIR_WAY(n) ((late[AT(n, 0)] > 0) + (late[AT(n, 1)] > 0) + (late[AT(n, 2)] > 0))

#define SAME(s, t)     (s > 0 && (FAULT == count_only || s == t || FAULT == first_slot && FIRST(s) == FIRST(t)))
#define VOTES(c, s)    (SAME(counted[AT(0, c)], s) + SAME(counted[AT(1, c)], s) + SAME(counted[AT(2, c)], s))
#define OFFERS(c)      ((counted[AT(0, c)] > 0) + (counted[AT(1, c)] > 0) + (counted[AT(2, c)] > 0))
#define AGREED(c)      (VOTES(c, counted[AT(0, c)]) >= 2 || VOTES(c, counted[AT(1, c)]) >= 2)
#define PROOFS(c)      ((mark[AT(0, c)] == PROOF) + (mark[AT(1, c)] == PROOF) + (mark[AT(2, c)] == PROOF))
#define PERMITS_IN_USE (holding[0] * WEIGHT(0) + holding[1] * WEIGHT(1) + holding[2] * WEIGHT(2))

/* The client gets a grant from node n. Once it has chosen, no other slots count, unless a fault makes it careless. */
inline hear(granted, careless) {
	if
	:: chosen[c] == 0 || SAME(granted, chosen[c]) || !holding[c] && (careless || FAULT == open_confirm) ->
		printf("  client %d counts slots %d on node %d\n", c, granted, n);
		counted[HERE] = granted
	:: else
	fi
}

/* A grant arrives at once or is lost. One that is only slow is the same as a request that runs again. */
inline tell(granted, careless) {
	if
	:: hear(granted, careless)
	:: skip
	fi
}

/* The node admits by count, and takes any free slots. */
#define MAY_OFFER(s) (s < 1 << SIZE && COUNT(s) == WEIGHT(c) && (s & TAKEN) == 0 && COUNT(TAKEN) + WEIGHT(c) <= SIZE)
inline offer() {
	if
	:: MAY_OFFER(1) -> slots = 1
	:: MAY_OFFER(2) -> slots = 2
	:: MAY_OFFER(4) -> slots = 4
	:: MAY_OFFER(8) -> slots = 8
	:: MAY_OFFER(3) -> slots = 3
	:: MAY_OFFER(5) -> slots = 5
	:: MAY_OFFER(6) -> slots = 6
	:: MAY_OFFER(9) -> slots = 9
	:: MAY_OFFER(10) -> slots = 10
	:: MAY_OFFER(12) -> slots = 12
	fi
}

/* A Move, a renewal or a claim of either: the node drops the owner's other slots, and gives exactly these if they are free. */
inline place() {
	if
	:: stored[HERE] > 0 && stored[HERE] != chosen[c] ->
		if
		:: ON_THEIR_WAY(0) + ON_THEIR_WAY(1) + ON_THEIR_WAY(2) < DELAYED -> late[HERE] = stored[HERE]
		:: skip
		fi;
		stored[HERE] = 0;
		slots = true /* It had others. */
	:: else
	fi;
	if
	:: (OF_OTHERS & (FAULT == first_taken -> FIRST(chosen[c]) : chosen[c])) == 0 || FAULT == (holding[c] -> spread_taken : move_taken) ->
		stored[HERE] = chosen[c];
		if
		:: hear(chosen[c], false);
			if
			:: FAULT == open_confirm && !holding[c] -> mark[HERE] = PROOF
			:: GOAL == by_move && split[c] && !holding[c] && slots -> mark[HERE] = PROOF
			:: GOAL == by_claim && split[c] && !holding[c] && mark[HERE] == WAITED -> mark[HERE] = PROOF
			:: GOAL == by_spread && holding[c] && slots -> mark[HERE] = PROOF
			:: else
			fi
		:: skip
		fi
	:: else -> printf("  a slot is taken\n"); mark[HERE] = (GOAL == by_claim -> WAITED : mark[HERE])
	fi
}

/* The client settles on what node n has offered, and forgets the other offers. */
inline choose(forgets) {
	d_step {
		split[c] = (GOAL == by_move || GOAL == by_claim) && (split[c] || OFFERS(c) >= 2 && !AGREED(c));
		chosen[c] = counted[HERE];
		for (i : 0 .. NODES - 1) {
			counted[AT(i, c)] = (forgets && !SAME(counted[AT(i, c)], chosen[c]) -> 0 : counted[AT(i, c)])
		}
		i = 0
	}
}

/* The keys of an attempt that is over could only refuse others, which a lost request does too. So they go at once. */
inline end_attempt() {
	chosen[c] = 0; holding[c] = false; split[c] = false;
	for (i : 0 .. NODES - 1) {
		stored[AT(i, c)] = 0; counted[AT(i, c)] = 0; late[AT(i, c)] = 0; mark[AT(i, c)] = 0
	}
	i = 0
}

/*
 * Nodes are interchangeable, and so are clients of one weight and version. Putting
 * them in a fixed order saves states. -DUNFOLDED keeps the numbers, for a trace that can be read.
 */
#define SWAP(x, y)      swap = x; x = y; y = swap
#define SWAP_LINKS(x, y) SWAP(stored[x], stored[y]); SWAP(counted[x], counted[y]); SWAP(late[x], late[y]); SWAP(mark[x], mark[y])
#define LINK_RANK(n, c) ((stored[AT(n, c)] * 8 + counted[AT(n, c)]) * 8 + late[AT(n, c)])
#define NODE_RANK(n)    ((LINK_RANK(n, 0) * 512 + LINK_RANK(n, 1)) * 512 + LINK_RANK(n, 2))
#define CLIENT_RANK(c)  ((chosen[c] * 2 + holding[c]) * 2048 + LINK_RANK(0, c) + LINK_RANK(1, c) + LINK_RANK(2, c))

inline order_clients(a, b) {
	if
	:: WEIGHT(a) == WEIGHT(b) && !IS_OLD(b) && CLIENT_RANK(a) > CLIENT_RANK(b) ->
		for (i : 0 .. NODES - 1) { SWAP_LINKS(AT(i, a), AT(i, b)) }
		SWAP(chosen[a], chosen[b]); SWAP(holding[a], holding[b]); SWAP(split[a], split[b])
	:: else
	fi
}

inline order_nodes(a, b) {
	if
	:: NODE_RANK(a) > NODE_RANK(b) -> for (i : 0 .. CLIENTS - 1) { SWAP_LINKS(AT(a, i), AT(b, i)) }
	:: else
	fi
}

inline settle() {
	d_step {
		if
		:: holding[c] && VOTES(c, chosen[c]) < 2 -> printf("  the lease of client %d ends\n", c); end_attempt()
		:: else
		fi;
		if
		:: GOAL == all_taken -> reached = PERMITS_IN_USE == SIZE && holding[0] + holding[1] + holding[2] >= 2
		:: GOAL == by_move || GOAL == by_claim || GOAL == by_spread -> reached = holding[c] && PROOFS(c) > 0
		:: GOAL == by_hand -> reached = holding[c] && PROOFS(c) == OFFERS(c)
		:: GOAL == heavy -> reached = holding[c] && WEIGHT(c) == 2
		:: GOAL == beside_old -> reached = OLD && holding[2] && (holding[0] || holding[1])
		:: else
		fi;
		too_many = PERMITS_IN_USE > SIZE;
		assert(!too_many); assert(!reached);
#ifndef UNFOLDED
		order_clients(0, 1); order_clients(1, 2); order_clients(0, 1);
		order_nodes(0, 1); order_nodes(1, 2); order_nodes(0, 1);
#endif
		n = 0; slots = 0; i = 0; swap = 0
	}
}

active [CLIENTS] proctype client() {
	byte c = _pid;
	do
	:: atomic {
		if
		:: n = 0
		:: n = 1
		:: n = 2
		fi;
		if
		:: stored[HERE] == 0 && COUNT(TAKEN) + WEIGHT(c) <= SIZE ->
			offer();
			printf("node %d gives slots %d to client %d\n", n, slots, c);
			stored[HERE] = slots;
			if /* In an answer, or in a hand-off. */
			:: hear(slots, FAULT == late_answer)
			:: GOAL == by_hand || FAULT == late_hand_off ->
				hear(slots, FAULT == late_hand_off);
				mark[HERE] = (GOAL == by_hand && counted[HERE] > 0 -> PROOF : 0)
			:: skip
			fi

		:: stored[HERE] > 0 && stored[HERE] != counted[HERE] ->
			printf("node %d repeats slots %d to client %d\n", n, stored[HERE], c);
			hear(stored[HERE], FAULT == late_answer)

		:: late[HERE] > 0 ->
			printf("an earlier grant of node %d reaches client %d, or is lost\n", n, c);
			tell(late[HERE], FAULT == late_answer || FAULT == late_hand_off);
			late[HERE] = 0

		:: chosen[c] == 0 && counted[HERE] > 0 && (!IS_OLD(c) && FAULT != open_confirm || VOTES(c, counted[HERE]) >= 2) ->
			printf("client %d chooses slots %d\n", c, counted[HERE]);
			choose(FAULT != keep_offers)

		:: chosen[c] > 0 ->
			printf("client %d asks node %d for exactly slots %d\n", c, n, chosen[c]);
			place()

		:: !holding[c] && counted[HERE] > 0 && VOTES(c, counted[HERE]) >= 2 && (FAULT != open_confirm || chosen[c] == 0 || PROOFS(c) >= 2) ->
			printf("client %d holds slots %d\n", c, counted[HERE]);
			choose(true);
			holding[c] = true

		:: ENDINGS && counted[HERE] > 0 ->
			printf("the deadline of client %d on node %d ends\n", c, n);
			counted[HERE] = 0; mark[HERE] = (GOAL -> 0 : mark[HERE])

		:: ENDINGS && stored[HERE] > 0 ->
			printf("the key of client %d expires on node %d\n", c, n);
			stored[HERE] = 0; counted[HERE] = 0; late[HERE] = 0; mark[HERE] = (GOAL -> 0 : mark[HERE])

		:: ENDINGS && n == 0 -> printf("client %d releases or gives back\n", c); d_step { end_attempt() }

		:: FAULT == empty_choice && chosen[c] == 0 && OFFERS(c) == 0 ->
			printf("client %d chooses slots 1, which no node has offered\n", c);
			chosen[c] = 1

		:: FAULT == renew_any && holding[c] && stored[HERE] > 0 ->
			printf("node %d renews slots %d for client %d\n", n, stored[HERE], c);
			hear(chosen[c], false)

		:: FAULT == second_hand_off && stored[HERE] > 0 && COUNT(TAKEN) + WEIGHT(c) <= SIZE ->
			offer();
			printf("node %d hands slots %d to client %d, which has %d\n", n, slots, c, stored[HERE]);
			stored[HERE] = FIRST(slots) | REST(stored[HERE]);
			tell(slots, false)

		:: FAULT == mixed_claim && !holding[c] && chosen[c] > 0 && stored[HERE] > 0 && (TAKEN & chosen[c]) == 0 ->
			printf("node %d serves the claim of client %d, which has %d\n", n, c, stored[HERE]);
			stored[HERE] = FIRST(chosen[c]) | REST(stored[HERE]);
			tell(chosen[c], false)

		:: else
		fi;
		settle()
	}
	od
}
