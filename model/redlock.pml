/*
 * The lock protocol for one name, three nodes and two clients: small enough for
 * Spin to try every order of events, looking for two leases valid at once.
 *
 * Every time is a count of ticks left, so runs are endless and states finite.
 * Requests are not stored. Any that a client could have sent may run on a node
 * at any later time, any number of times, or never.
 */

#include "settings.pml"

#define NODES    3
#define CLIENTS  2
#define MAJORITY 2
#define VALIDITY (TTL < GUARD || FAULT == no_cap -> TTL : GUARD)

/* A key's owner: nobody, the present attempt of a client, or any finished one. */
#define FREE       0
#define ATTEMPT(c) (c + 1)
#define FINISHED   3

/* Messages to a client. */
#define NONE       0
#define CONFIRMED  1 /* An unguarded node's answer that the key is the client's. */
#define GUARDED    2 /* The same from a guarded node. */
#define HANDED     3 /* A published grant that names the present attempt. */
#define HANDED_OLD 4 /* One that names an attempt since given back. */

/* A node, with all that each client has or awaits from it. */
typedef Node {
	byte owner;
	byte life;              /* Until the key expires. A finished attempt's may go at any time. */
	byte guard;             /* Until the node grants again. */
	byte deadline[CLIENTS]; /* Kept by the client; 0 is dead. */
	byte message[CLIENTS];  /* Held up on its way to the client. */
	byte worth[CLIENTS]     /* What is left of the validity that the message confirms. */
}

Node node[NODES];
bool holding[CLIENTS]; /* The client has a valid lease. Otherwise it is trying for one. */
byte i, j, left;       /* Scratch: zero between steps. */

#define HERE       node[n]
#define LIVE(c)    ((node[0].deadline[c] > 0) + (node[1].deadline[c] > 0) + (node[2].deadline[c] > 0))
#define HELD_UP(n) ((node[n].message[0] != NONE) + (node[n].message[1] != NONE))
#define MAY_DELAY  (HERE.message[c] == NONE && HELD_UP(0) + HELD_UP(1) + HELD_UP(2) < DELAYED)

#include "goals.pml"
#include "symmetry.pml"

/*
 * Ends an attempt for good and starts the client's next. Answers go to the
 * request that asked, so they die with it. Published grants share one channel,
 * so they still reach a waiter that has given back.
 */
inline finish(who) {
	for (j : 0 .. NODES - 1) {
		if
		:: node[j].owner == ATTEMPT(who) -> node[j].owner = FINISHED; node[j].life = 0
		:: else
		fi;
		if
		:: !holding[who] && node[j].message[who] >= HANDED -> node[j].message[who] = HANDED_OLD
		:: else -> node[j].message[who] = NONE; node[j].worth[who] = 0
		fi;
		node[j].deadline[who] = 0
	}
	holding[who] = false
}

/* Ends every step: a lease lasts as long as a majority of its deadlines. */
inline settle() {
	d_step {
		for (i : 0 .. CLIENTS - 1) {
			if
			:: LIVE(i) >= MAJORITY && !holding[i] -> printf("client %d has a lease\n", i); holding[i] = true
			:: LIVE(i) < MAJORITY && holding[i] -> printf("client %d loses its lease\n", i); finish(i)
			:: else
			fi
		}
		assert(!(holding[0] && holding[1]));
		watch_goal();
		fold_symmetry();
		i = 0; j = 0; left = 0
	}
}

/*
 * The client's rule for a message worth `ticks` of validity. It opens with a
 * plain statement so that its `else` cannot be read against a caller's options.
 */
inline receive(what, ticks) {
	d_step {
		printf("client %d hears from node %d, worth %d\n", c, n, ticks);
		if
		:: what == GUARDED && HERE.deadline[c] == 0 && FAULT != reclaim_trap
		:: what == HANDED_OLD && FAULT != any_attempt
		:: what == HANDED && FAULT == from_arrival -> HERE.deadline[c] = VALIDITY
		:: else -> HERE.deadline[c] = (ticks > HERE.deadline[c] -> ticks : HERE.deadline[c])
		fi;
		skip
	}
}

/*
 * The node writes the client's key and says so. Validity counts from the send,
 * which was any time ago; a message with none left is as good as lost.
 */
inline confirm(what) {
	HERE.life = (FAULT == keep_expiry && !holding[c] && HERE.owner == ATTEMPT(c) -> HERE.life : TTL);
	HERE.owner = ATTEMPT(c);
	note_write(what);
	if
	:: printf("the message is lost\n")
	:: select (left : 1 .. VALIDITY);
		if
		:: receive(what, left)
		:: MAY_DELAY -> printf("the message is held up\n"); HERE.message[c] = what; HERE.worth[c] = left
		fi
	fi
}

#define OPEN     (HERE.owner == FREE || HERE.owner == ATTEMPT(c))
#define RELEASED (HERE.owner == FREE || HERE.owner == FINISHED)

/* All that can happen between client c and node n. */
active [NODES * CLIENTS] proctype link() {
	byte n = _pid / CLIENTS, c = _pid % CLIENTS;
	do
	:: atomic {
		if
		:: !holding[c] && HERE.guard == 0 && OPEN ->
			printf("client %d acquires on node %d\n", c, n);
			confirm(CONFIRMED)

		/* On a free key this is a spread, or an acquire that came late. */
		:: holding[c] && HERE.guard == 0 && OPEN ->
			printf("client %d renews or spreads on node %d\n", c, n);
			confirm(CONFIRMED)

		:: holding[c] && HERE.guard > 0 && OPEN ->
			printf("client %d reclaims on guarded node %d\n", c, n);
			confirm(GUARDED)

		/* An old "gone" may turn up whatever the node holds by now. */
		:: holding[c] && HERE.deadline[c] > 0 ->
			printf("client %d hears that its key is gone from node %d\n", c, n);
			HERE.deadline[c] = 0

		/*
		 * A release finds c at the head of the queue. Entries are written late,
		 * lost and expired, so any that c ever sent can be there. Tickets only
		 * narrow the choice, and exclusion must not depend on them.
		 */
		:: TTL <= GUARD && (HERE.guard == 0 || FAULT == guarded_hand_off) && RELEASED ->
			printf("a release hands node %d to client %d\n", n, c);
			confirm(HANDED)

		:: HERE.message[c] != NONE ->
			if
			:: receive(HERE.message[c], HERE.worth[c])
			:: printf("client %d never hears from node %d\n", c, n)
			fi;
			HERE.message[c] = NONE; HERE.worth[c] = 0
		fi;
		settle()
	}
	od
}

/* A client lets go before it sends its releases, which `server` runs later. */
active [CLIENTS] proctype client() {
	byte c = _pid % CLIENTS;
	do
	:: atomic {
		if
		:: holding[c] -> printf("client %d unlocks\n", c)
		:: else -> printf("client %d gives back\n", c)
		fi;
		d_step { finish(c) }
		settle()
	}
	od
}

/* What happens to a node apart from the clients' present attempts. */
active [NODES] proctype server() {
	byte n = _pid % NODES;
	do
	:: atomic {
		if
		:: HERE.owner == FINISHED ->
			printf("a finished attempt's key is released or expires on node %d\n", n);
			HERE.owner = FREE

		/* By a late acquire, spread or reclaim, or a hand-off to an old entry. */
		:: HERE.owner == FREE ->
			printf("a finished attempt gets the key on node %d\n", n);
			HERE.owner = FINISHED

		:: RESTARTS ->
			HERE.guard = (FAULT == no_guard -> 0 : GUARD);
			if
			:: printf("node %d restarts empty\n", n); HERE.owner = FREE; HERE.life = 0
			:: !GOAL && !FAULT -> /* Goals and faults must be met without a made-up key. */
				printf("node %d restarts from a snapshot\n", n);
				select (i : 0 .. CLIENTS - 1);
				select (left : 1 .. TTL);
				HERE.owner = ATTEMPT(i); HERE.life = left
			fi
		fi;
		settle()
	}
	od
}

#define COUNT_DOWN(t) t = (t > 0 -> t - 1 : 0)

/* All clocks run at one rate: the allowance for drift is what pays for that. */
active proctype clock() {
	do
	:: atomic {
		d_step {
			for (i : 0 .. NODES - 1) {
				node[i].owner = (node[i].life == 1 -> FREE : node[i].owner);
				COUNT_DOWN(node[i].life);
				COUNT_DOWN(node[i].guard);
				for (j : 0 .. CLIENTS - 1) {
					node[i].message[j] = (node[i].worth[j] == 1 -> NONE : node[i].message[j]);
					COUNT_DOWN(node[i].worth[j]);
					COUNT_DOWN(node[i].deadline[j])
				}
			}
			printf("tick\n")
		}
		settle()
	}
	od
}
