/*
 * Two clients with different lists of nodes. Keys do one thing here: two valid
 * leases never count the same node. So a lease is a set of nodes and a time left,
 * and taking or renewing it is one step.
 *
 * Both clients check in on node 0, and no lease outlasts its client's horizon
 * there. That is the assumption of a shared node that both reach. Entries on
 * other nodes only add constraints, so they are left out.
 */

#include "common.pml"

#define GUARD    2
#define INTERVAL 1
#define HORIZON  (GUARD + INTERVAL)

/* Lists are sets of bits. Set them with -DFIRST=abc -DSECOND=abd. */
#define a    1
#define ab   3
#define abc  7
#define abd  11
#define abcd 15
#ifndef FIRST
#define FIRST abc
#endif
#ifndef SECOND
#define SECOND abd
#endif

/* Faults. */
#define no_constraint  1 /* Any majority of the client's own list counts. */
#define only_at_start  2 /* A renewal is not constrained. */
#define no_wait        3 /* A client locks before its check-in is answered. */
#define short_entry    4 /* An entry lasts only GUARD. */
#define forget_by_time 5 /* A client forgets an entry when it would have lapsed. */
#define keep_seniority 6 /* The first list stays the senior one, even after its entry has lapsed. */

/* Limits. */
#define unreached    1 /* A client locks without hearing from the shared node. */
#define blank_server 2 /* A blank server takes the second node's address, and the all-nodes rule counts it. */

/* Goals. */
#define junior_lease 1 /* The second list gets a lease while it knows the first as senior. */
#define one_down     2 /* The same without the second node. */
#define senior_lease 3 /* The first list gets a bare majority that the second's entry would forbid. */
#define after_lapse  4 /* The second list gets a lease that the first forbade until its entry lapsed. */

#define NOBODY 2

byte entry[CLIENTS]; /* On node 0: ticks until it lapses. */
byte senior = NOBODY;

byte horizon[CLIENTS];
byte known[CLIENTS];   /* Not 0 while the client remembers the rival's list as senior. */
byte offered[CLIENTS]; /* The horizon that a check-in's answer on its way will give, */
byte told[CLIENTS];    /* and what it says of a senior entry. */
byte nodes[CLIENTS], validity[CLIENTS];
byte blank, forgotten; /* For blank_server: the node on trial, and whether a lease still counts the old server. */

bool begun;           /* For goals. */
byte i, chosen, left; /* Scratch: zero between steps. */

#define LIST(c)             (c == 0 -> FIRST : SECOND)
#define SIZE(set)           (((set) & 1) + ((set) >> 1 & 1) + ((set) >> 2 & 1) + ((set) >> 3 & 1))
#define MAJORITY(set, list) (2 * SIZE((set) & (list)) > SIZE(list))
#define MEETS(set, list)    (!MAJORITY(~(set), list)) /* The set meets every majority of the list. */
#define EXEMPT(c)           (FAULT == no_constraint || FAULT == only_at_start && validity[c] > 0)
#define TAKEN(c)            (nodes[c] & ~(forgotten >> c & 1 -> blank : 0))

inline settle() {
	d_step {
		if
		:: GOAL == junior_lease || GOAL == one_down ->
			reached = !begun && validity[1] > 0 && known[1] > 0 && (GOAL == junior_lease || (nodes[1] & 2) == 0);
			begun = validity[1] > 0
		:: GOAL == senior_lease -> reached = entry[1] > 0 && validity[0] > 0 && !MEETS(nodes[0], SECOND)
		:: GOAL == after_lapse -> begun = begun || known[1] > 0; reached = begun && validity[1] > 0 && !MEETS(nodes[1], FIRST)
		:: else
		fi;
		JUDGE(validity[0] > 0, validity[1] > 0);
		i = 0; chosen = 0; left = 0
	}
}

active [CLIENTS] proctype client() {
	byte c = _pid;
	do
	:: atomic {
		if
		/* It was sent any time ago, and may be a repeat. */
		:: printf("a check-in of client %d runs\n", c);
			entry[c] = (FAULT == short_entry -> GUARD : HORIZON);
			senior = (senior == NOBODY || FAULT == keep_seniority && c == 0 -> c : senior);
			if
			:: printf("the answer is lost\n")
			:: offered[c] == 0 -> select (left : 1 .. HORIZON); offered[c] = left; told[c] = (senior == c -> 0 : entry[RIVAL])
			fi

		:: offered[c] > 0 ->
			printf("client %d gets the answer; senior entry %d\n", c, told[c]);
			horizon[c] = MAX(horizon[c], offered[c]);
			known[c] = (FAULT == forget_by_time -> told[c] : told[c] > 0);
			offered[c] = 0; told[c] = 0

		:: left = (LIMIT == unreached || FAULT == no_wait && entry[c] > 0 -> GUARD : MIN(horizon[c], GUARD));
			select (chosen : 1 .. abcd);
			if
			:: left > 0 && (chosen & ~LIST(c)) == 0 && (chosen & TAKEN(RIVAL)) == 0 &&
				MAJORITY(chosen, LIST(c)) && ((chosen & blank) == 0 || chosen == LIST(c)) &&
				(known[c] == 0 || MEETS(chosen & ~blank, LIST(RIVAL)) || EXEMPT(c)) ->
				printf("client %d takes or renews a lease on the set %d\n", c, chosen);
				nodes[c] = chosen; validity[c] = left; forgotten = forgotten & ~(1 << c)
			:: else
			fi

		:: validity[c] > 0 -> printf("client %d unlocks\n", c); nodes[c] = 0; validity[c] = 0
		fi;
		settle()
	}
	od
}

active proctype world() {
	do
	:: atomic {
		if
		:: LIMIT == blank_server && blank == 0 -> printf("a blank server takes an address\n"); blank = 2; forgotten = 3

		:: d_step {
				for (i : 0 .. CLIENTS - 1) {
					COUNT_DOWN(entry[i]);
					COUNT_DOWN(horizon[i]);
					COUNT_DOWN(offered[i]);
					told[i] = (offered[i] == 0 -> 0 : told[i]);
					REDUCE(known[i], (FAULT == forget_by_time));
					COUNT_DOWN(validity[i]);
					nodes[i] = (validity[i] == 0 -> 0 : nodes[i])
				}
				if
				:: senior != NOBODY && entry[senior] == 0 -> senior = (entry[1 - senior] > 0 -> 1 - senior : NOBODY)
				:: else
				fi;
				printf("tick\n")
			}
		fi;
		settle()
	}
	od
}
