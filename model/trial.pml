/*
 * Trials and vouching on three nodes. Any node restarts or is flushed, and blank
 * running servers take node 0's address while the old server keeps connections.
 *
 * This model has no ticks. It keeps only the order of events that holds.pml and
 * moves.pml show: a guard outlasts the deadlines that a restart or flush made
 * the node forget, and a trial also outlasts all use of the old server. A
 * deadline may end at any time. It starts as soon as the node grants, which is
 * worse than any late answer.
 */

#include "common.pml"

#define NODES    3
#define MAJORITY 2

/* Faults. */
#define no_trial         1  /* A blank running server counts at once. */
#define no_trace         2  /* A flush leads to a trial, not to a guard. */
#define first_round_only 3  /* Once a lease has begun, weak deadlines count as strong. */
#define weak_reclaim     4  /* A guarded node's answer starts a weak deadline. */
#define vouch_majority   5  /* A majority of accepted vouches is enough. */
#define vouch_one_round  6  /* A client looks at all nodes, then each that stores its vouch is proven. */
#define vouch_twice      7  /* A node accepts a second vouch. */
#define vouch_guarded    8  /* A node that was guarded at first contact accepts a vouch when the guard ends. */
#define vouch_any_view   9  /* A client counts a vouch though it knows a server that the vouch does not name. */
#define vouch_old_trial  10 /* Accepting a vouch does not start the trial again. */
#define guard_promotes   11 /* A guarded node's answer makes a weak deadline strong. */
#define carry_early      12 /* A deadline is carried to a new server while the rival may still start one on the old. */
#define carry_strong     13 /* It stays strong though its client has no majority of strong deadlines. */

/* Limits. */
#define blank_majority 1 /* Blank servers take the other addresses too. */

/* Goals. */
#define first_use     1 /* A lease on all nodes, before any vouch or trial ends. */
#define vouched_for   2 /* A lease without node 2, before any trial ends. */
#define with_blank    3 /* A lease that needs the blank server during its trial. */
#define without_blank 4 /* A lease on the other two nodes during that trial. */
#define reclaim       5 /* A lease on two nodes outlasts their guards after both restart. */
#define weak_restart  6 /* A lease that has only weak deadlines outlasts a restart of every node. */
#define weak_move     7 /* Such a lease is carried to a guarded server at node 0's address. */

#define NEW_NODES (GOAL == first_use || GOAL == vouched_for) /* Nothing happens to them, and no trial ends. */

/* A deadline. */
#define NONE   0
#define WEAK   1
#define STRONG 2

/* Where its key is. */
#define PRESENT   0
#define FORGOTTEN 1
#define LEFT      2 /* On the old server. */

/* The set of servers in the vouch that a node has accepted. */
#define OPEN    0
#define CURRENT 1 /* Those that are at the addresses now. */
#define EARLIER 2 /* Those of one earlier time, whose vouch may still succeed. */
#define CLOSED  3 /* Any others; or the node accepts no vouch. */

typedef Node {
	bool guarded;
	bool trial = true;
	bool vouched;
	byte servers;
	bool newer;    /* The trial or the set dates from after the move. */
	bool accepted; /* A server that has gone from here had accepted the EARLIER set. */
	bool seen;     /* For vouch_one_round. */
	byte deadline[CLIENTS];
	byte key[CLIENTS]
}

Node node[NODES];
bool connected[CLIENTS]; /* To the old server. */
byte old_grants;         /* The sort of deadline that it gives. */
bool earlier_is_newer;   /* As Node.newer, for the EARLIER set. */

bool holding[CLIENTS]; /* For first_round_only. */
bool begun;            /* For goals. */
byte i, spare;         /* Scratch: zero between steps. */

#define HERE            node[n]
#define SUM(test, x)    (test(0, x) + test(1, x) + test(2, x))
#define IS_LIVE(n, c)   (node[n].deadline[c] != NONE)
#define IS_STRONG(n, c) (node[n].deadline[c] == STRONG)
#define IS_FORGOTTEN(n, c) (node[n].key[c] == FORGOTTEN)
#define ALL_WEAK        (VALID(0) && SUM(IS_STRONG, 0) == 0)
#define EXTENDED(c)     (FAULT == guard_promotes && IS_LIVE(n, c) -> STRONG : HERE.deadline[c])
#define VALID(c)        (SUM(IS_STRONG, c) >= MAJORITY || SUM(IS_LIVE, c) >= (holding[c] -> MAJORITY : NODES))
#define KEY_IS(n, at)   (node[n].deadline[0] != NONE && node[n].key[0] == at || node[n].deadline[1] != NONE && node[n].key[1] == at)
#define RIVAL_HAS(at)   (HERE.deadline[RIVAL] != NONE && HERE.key[RIVAL] == at)
#define ON_OLD(c)       (connected[c] || node[0].key[c] == LEFT)
#define DOUBTS(c)       (HERE.newer && ON_OLD(c) && FAULT != vouch_any_view)
#define GRANTS(c)       (HERE.trial && (!HERE.vouched || DOUBTS(c)) -> WEAK : STRONG)
#define HAS(n, d)       (node[n].servers == d)
#define STORES(n, d)    (HAS(n, d) || d == EARLIER && node[n].accepted)
#define ENOUGH          (FAULT == vouch_majority -> MAJORITY : NODES)
#define OLD_IN_USE      (ON_OLD(0) || ON_OLD(1))

/* Nodes 1 and 2 are interchangeable, and so are the clients. See symmetry.pml. */
#if GOAL || defined(UNFOLDED)
#define FOLDED false
#else
#define FOLDED true
#endif
#define SWAP(x, y)      spare = x; x = y; y = spare
#define LINK_RANK(n, c) (node[n].deadline[c] * 3 + node[n].key[c])
#define STATUS(n)       ((((node[n].servers * 2 + node[n].guarded) * 2 + node[n].trial) * 2 + node[n].vouched) * 4 + node[n].newer * 2 + node[n].accepted)
#define NODE_RANK(n)    ((STATUS(n) * 9 + LINK_RANK(n, 0)) * 9 + LINK_RANK(n, 1))
#define STAKE(n, c)     (LINK_RANK(n, c) * (STATUS(n) + 1))
#define CLIENT_RANK(c)  ((LINK_RANK(0, c) * 2 + connected[c]) * 4096 + STAKE(1, c) + STAKE(2, c))

inline fold_symmetry() {
	if
	:: FOLDED && CLIENT_RANK(0) < CLIENT_RANK(1) ->
		SWAP(connected[0], connected[1]); SWAP(holding[0], holding[1]);
		for (i : 0 .. NODES - 1) {
			SWAP(node[i].deadline[0], node[i].deadline[1]);
			SWAP(node[i].key[0], node[i].key[1])
		}
	:: else
	fi;
	if
	:: FOLDED && NODE_RANK(1) < NODE_RANK(2) ->
		SWAP(node[1].guarded, node[2].guarded); SWAP(node[1].trial, node[2].trial);
		SWAP(node[1].vouched, node[2].vouched); SWAP(node[1].servers, node[2].servers);
		SWAP(node[1].newer, node[2].newer); SWAP(node[1].accepted, node[2].accepted);
		SWAP(node[1].seen, node[2].seen);
		for (i : 0 .. CLIENTS - 1) {
			SWAP(node[1].deadline[i], node[2].deadline[i]);
			SWAP(node[1].key[i], node[2].key[i])
		}
	:: else
	fi
}

inline settle() {
	d_step {
		old_grants = (connected[0] || connected[1] -> old_grants : NONE);
		earlier_is_newer = earlier_is_newer && OLD_IN_USE;
		for (i : 0 .. NODES - 1) {
			node[i].newer = node[i].newer && OLD_IN_USE;
			node[i].accepted = node[i].accepted && SUM(HAS, EARLIER) > 0
		}
		for (i : 0 .. CLIENTS - 1) {
			holding[i] = FAULT == first_round_only && VALID(i)
		}
		if
		:: GOAL == first_use -> reached = ALL_WEAK
		:: GOAL == vouched_for -> reached = VALID(0) && !IS_LIVE(2, 0)
		:: GOAL == with_blank ->
			reached = connected[1] && !ON_OLD(0) && VALID(0) && !IS_STRONG(0, 0) && SUM(IS_STRONG, 0) == 1
		:: GOAL == without_blank -> reached = connected[1] && VALID(0) && !IS_LIVE(0, 0)
		:: GOAL == reclaim ->
			begun = VALID(0) && !IS_LIVE(0, 0) && (begun || node[1].key[0] == FORGOTTEN && node[2].key[0] == FORGOTTEN);
			reached = begun && !node[1].guarded && !node[2].guarded
		:: GOAL == weak_restart ->
			begun = ALL_WEAK && (begun || SUM(IS_FORGOTTEN, 0) == NODES);
			reached = begun && SUM(IS_FORGOTTEN, 0) == 0
		:: GOAL == weak_move ->
			begun = ALL_WEAK && (begun || node[0].key[0] == LEFT);
			reached = begun && node[0].key[0] == PRESENT
		:: else
		fi;
		JUDGE(VALID(0), VALID(1));
		fold_symmetry();
		i = 0; spare = 0
	}
}

active [NODES * CLIENTS] proctype link() {
	byte n = _pid / CLIENTS, c = _pid % CLIENTS;
	do
	:: atomic {
		if
		:: n == 0 && connected[c] && !RIVAL_HAS(LEFT) ->
			printf("client %d gets the key on the old server\n", c);
			HERE.deadline[c] = MAX(HERE.deadline[c], old_grants); HERE.key[c] = LEFT

		:: n == 0 && (connected[c] || HERE.key[c] == LEFT) ->
			printf("client %d leaves the old server\n", c);
			connected[c] = false; HERE.deadline[c] = NONE; HERE.key[c] = PRESENT

		/* It must last until the rival is overdue, as in moves.pml. The rival can then start no deadline on the old server. */
		:: n == 0 && HERE.key[c] == LEFT && HERE.guarded && !RIVAL_HAS(PRESENT) ->
			printf("client %d carries its deadline to the new server\n", c);
			HERE.deadline[c] = (SUM(IS_STRONG, c) >= MAJORITY || FAULT == carry_strong -> EXTENDED(c) : WEAK);
			HERE.key[c] = PRESENT; HERE.servers = CLOSED;
			connected[c] = false;
			connected[RIVAL] = connected[RIVAL] && (RIVAL_HAS(LEFT) || FAULT == carry_early)

		/* A guarded node's answer extends a live deadline, and a weak one stays weak. */
		:: !(n == 0 && connected[c]) && HERE.key[c] != LEFT && !RIVAL_HAS(PRESENT) ->
			printf("client %d gets the key on node %d; guarded %d, trial %d\n", c, n, HERE.guarded, HERE.trial);
			if
			:: HERE.guarded ->
				HERE.deadline[c] = MAX(EXTENDED(c), FAULT == weak_reclaim);
				HERE.servers = (FAULT == vouch_guarded -> HERE.servers : CLOSED)
			:: else -> HERE.deadline[c] = MAX(HERE.deadline[c], GRANTS(c))
			fi;
			HERE.key[c] = PRESENT

		:: HERE.deadline[c] != NONE ->
			printf("client %d loses its deadline on node %d\n", c, n);
			HERE.deadline[c] = NONE; HERE.key[c] = PRESENT
		fi;
		settle()
	}
	od
}

/*
 * Node n gets a server with no record, so no set names the present servers.
 * The vouch that was CURRENT, or else the EARLIER one, may still go on.
 */
inline replace(keys_are) {
	if
	:: HERE.servers == CURRENT ->
		earlier_is_newer = HERE.newer;
		for (i : 0 .. NODES - 1) {
			node[i].servers = (node[i].servers == EARLIER -> CLOSED : node[i].servers);
			node[i].servers = (node[i].servers == CURRENT -> EARLIER : node[i].servers);
			node[i].accepted = (i == n)
		}
	:: true ->
		HERE.accepted = STORES(n, EARLIER);
		for (i : 0 .. NODES - 1) {
			node[i].servers = (HAS(i, CURRENT) || HAS(i, EARLIER) && !HERE.accepted -> CLOSED : node[i].servers)
		}
	fi;
	for (i : 0 .. CLIENTS - 1) {
		HERE.key[i] = (HERE.deadline[i] != NONE && HERE.key[i] != LEFT -> keys_are : HERE.key[i])
	}
	HERE.trial = true; HERE.vouched = false; HERE.servers = OPEN; HERE.newer = true; HERE.seen = false
}

/* It may come late or not at all, but at once is the worst. */
inline second_round() {
	spare = HERE.servers;
	if
	:: SUM(STORES, spare) >= ENOUGH ->
		printf("the vouch succeeds\n");
		for (i : 0 .. NODES - 1) {
			if
			:: HAS(i, spare) -> node[i].vouched = node[i].trial; node[i].servers = CLOSED
			:: else
			fi
		}
	:: else
	fi
}

#define ACCEPTS (HERE.trial && !HERE.guarded && (HERE.servers == OPEN || FAULT == vouch_twice && HERE.vouched))

active [NODES] proctype server() {
	byte n = _pid % NODES;
	do
	:: atomic {
		if
		:: FAULT != vouch_one_round && ACCEPTS ->
			if
			:: printf("node %d accepts a vouch for the present servers\n", n);
				HERE.servers = CURRENT; HERE.newer = true
			:: SUM(HAS, EARLIER) > 0 && !HERE.accepted ->
				printf("node %d accepts a vouch for earlier servers\n", n);
				HERE.servers = EARLIER; HERE.newer = HERE.newer || earlier_is_newer
			fi;
			second_round()

		:: FAULT == vouch_one_round && ACCEPTS && !HERE.vouched ->
			if
			:: printf("a client sees node %d on trial and unvouched\n", n); HERE.seen = true
			:: node[0].seen && node[1].seen && node[2].seen ->
				printf("node %d stores a vouch\n", n);
				HERE.vouched = true; HERE.newer = true
			fi

		:: HERE.guarded && !KEY_IS(n, FORGOTTEN) -> printf("the guard of node %d ends\n", n); HERE.guarded = false

		:: !NEW_NODES && HERE.trial && !HERE.guarded && !KEY_IS(n, FORGOTTEN) &&
			!(OLD_IN_USE && (n == 0 || HERE.newer && FAULT != vouch_old_trial)) ->
			printf("the trial of node %d ends\n", n);
			HERE.accepted = STORES(n, EARLIER);
			HERE.trial = false; HERE.vouched = false; HERE.newer = false;
			HERE.servers = (HERE.servers == CURRENT -> CURRENT : CLOSED)

		/* A flush differs only in that the node is always guarded at first contact. */
		:: !NEW_NODES -> printf("node %d restarts or is flushed\n", n); replace(FORGOTTEN); HERE.guarded = true

		:: FAULT == no_trace || LIMIT == blank_majority && n != 0 ->
			printf("node %d is blank\n", n);
			replace(FORGOTTEN); HERE.guarded = false

		:: !NEW_NODES && n == 0 && !OLD_IN_USE ->
			printf("a blank server takes the address of node 0\n");
			old_grants = (HERE.trial && !HERE.vouched -> WEAK : STRONG);
			replace(LEFT); earlier_is_newer = false;
			connected[0] = true; connected[1] = true;
			HERE.guarded = false; HERE.trial = FAULT != no_trial
		fi;
		settle()
	}
	od
}
