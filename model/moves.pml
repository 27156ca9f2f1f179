/*
 * One address that moves between two servers, while the server that it left
 * keeps its connections. As in holds.pml, two clients must never both have a
 * live deadline on the node. Only strong deadlines count here, so a trial acts
 * as a guard does; trial.pml adds the weak ones.
 *
 * With -DKILLED the old server dies as the address moves, as in a rolling update.
 * The new one has run for some time, and shows no sign of use.
 */

#include "common.pml"

#define GUARD    2
#define INTERVAL 2 /* With one tick, every live deadline would be long enough to carry over. */
#define TTL      2

/* Faults. */
#define no_horizon   1 /* An overdue client extends its deadline without limit. */
#define no_dial      2 /* A check-in uses the connection that it has. */
#define from_answer  3 /* The horizon counts from the check-in's end. */
#define short_guard  4 /* The new server waits only GUARD. */
#define carried_over 5 /* The new server's answer extends any live deadline from the old one. */
#define late_start   6 /* An overdue client starts a deadline. */
#define from_start   7 /* A young server is guarded from its start, and not from the first contact. */
#define takes_unused 8 /* A client that knew another server takes an old one for unused. */

/* Limits. */
#define moved_back   1 /* The address returns to a server that kept its record. */
#define like_restart 2 /* A client takes a move for a restart, as the new server has just started. */
#define stranger     3 /* The first client to reach an old server never knew another at the address. */
#define survivor     4 /* A young server takes the address, and the old one is not killed. */

/* Goals. */
#define first_use  1 /* A grant before any move. */
#define after_move 2 /* A grant by the new server while the rival is still connected to the old one. */
#define reclaim    3 /* A deadline outlasts the guard of a restart. */
#define failover   4 /* A deadline from the old server outlasts the guard of the new one. */
#define overdue    5 /* An overdue client extends its deadline. */
#define replaced   6 /* A deadline from a server that was killed outlasts the guard of the new one. */

#define FREE       0
#define ATTEMPT(c) (c + 1)
#define PLAIN      1
#define GUARDED    2
#define HORIZON    (GUARD + INTERVAL)

/* The old server comes first. A finished attempt's key only refuses, so it is left out. */
#define OLD 0
#define NEW 1
byte owner[2], life[2], guard[2];

byte server[CLIENTS] = NEW; /* Where the client's connection goes. */
byte horizon[CLIENTS];      /* No deadline is later. */
byte dialled[CLIENTS];      /* The server that a check-in in progress reached, */
byte offered[CLIENTS];      /* and the horizon that it will give. */
byte outlast[CLIENTS];      /* An interval from when the client found another server. */
byte deadline[CLIENTS];
byte answer[CLIENTS], worth[CLIENTS];

bool unseen; /* No client has reached the server that replaced a killed one. */
byte uptime; /* That server's, up to GUARD. */

bool moved;   /* For moved_back. */
bool begun;   /* For goals. */
byte i, left; /* Scratch: zero between steps. */

#define HERE      server[c]
#define IN_USE(s) (server[0] == s || server[1] == s || offered[0] > 0 && dialled[0] == s || offered[1] > 0 && dialled[1] == s)

#define OVERDUE   (horizon[c] <= GUARD) /* Its last answered check-in began an interval ago or more. */

/* The client asks for a deadline that lasts past `outlast`. One that lasts just as long will do here. */
inline receive(sort, ticks) {
	left = (FAULT == no_horizon -> ticks : MIN(ticks, horizon[c]));
	if
	:: sort == PLAIN && (!OVERDUE || FAULT == late_start) -> deadline[c] = MAX(deadline[c], left)
	:: else ->
		if
		:: deadline[c] > 0 && deadline[c] >= outlast[c] ->
			reached = GOAL == overdue && OVERDUE && left > deadline[c];
			deadline[c] = MAX(deadline[c], left)
		:: else
		fi
	fi
}

#define SWAP(x, y) left = x; x = y; y = left
#define RANK(c)    (((((deadline[c] * 2 + server[c]) * 8 + horizon[c]) * 8 + offered[c]) * 4 + answer[c]) * 4 + worth[c])

/* Merges states that have the same future. The clients are interchangeable; see symmetry.pml. */
inline fold() {
	for (i : 0 .. CLIENTS - 1) {
		outlast[i] = (deadline[i] > 0 -> outlast[i] : 0);
		horizon[i] = (deadline[i] > 0 || horizon[i] > GUARD || FAULT == late_start -> horizon[i] : 0)
	}
	if
	:: !IN_USE(OLD) && LIMIT != moved_back -> owner[OLD] = FREE; life[OLD] = 0; guard[OLD] = 0
	:: else
	fi;
#if !GOAL && !defined(UNFOLDED)
	if
	:: RANK(0) < RANK(1) ->
		SWAP(server[0], server[1]); SWAP(horizon[0], horizon[1]); SWAP(dialled[0], dialled[1]);
		SWAP(offered[0], offered[1]); SWAP(outlast[0], outlast[1]); SWAP(deadline[0], deadline[1]);
		SWAP(answer[0], answer[1]); SWAP(worth[0], worth[1]);
		for (i : OLD .. NEW) {
			owner[i] = (owner[i] == FREE -> FREE : ATTEMPT(0) + ATTEMPT(1) - owner[i])
		}
	:: else
	fi
#endif
}

inline settle() {
	d_step {
		if
		:: GOAL == first_use -> reached = deadline[0] > 0
		:: GOAL == after_move -> reached = server[0] == NEW && server[1] == OLD && deadline[0] > 0
		:: GOAL == reclaim -> begun = deadline[0] > 0 && (begun || guard[NEW] > 0); reached = begun && guard[NEW] == 0
		:: GOAL == replaced -> begun = deadline[0] > 0 && (begun || unseen); reached = begun && !unseen && guard[NEW] == 0
		:: GOAL == failover ->
			begun = deadline[0] > 0 && (begun || server[0] == OLD && guard[OLD] == 0 && guard[NEW] > 0);
			reached = begun && server[0] == NEW && guard[NEW] == 0
		:: else
		fi;
		JUDGE(deadline[0] > 0, deadline[1] > 0);
		fold();
		i = 0; left = 0
	}
}

active [CLIENTS] proctype client() provided (GOAL != failover || _pid == 0) {
	byte c = _pid;
	do
	:: atomic {
		if
		:: offered[c] == 0 ->
			printf("client %d starts a check-in\n", c);
			offered[c] = HORIZON;
			if
			:: dialled[c] = NEW
			:: FAULT == no_dial -> dialled[c] = HERE
			fi

		:: offered[c] > 0 ->
			printf("client %d ends its check-in, on server %d\n", c, dialled[c]);
			if
			:: dialled[c] != HERE ->
				answer[c] = 0; worth[c] = 0;
				if
				:: FAULT == carried_over
				:: LIMIT == like_restart && guard[NEW] == HORIZON
				:: else -> outlast[c] = INTERVAL
				fi
			:: else
			fi;
			HERE = dialled[c];
			horizon[c] = (FAULT == from_answer -> HORIZON : offered[c]);
			dialled[c] = 0; offered[c] = 0

		:: unseen && HERE == NEW ->
			printf("client %d is the first to reach a server of age %d\n", c, uptime);
			if
			:: uptime < GUARD -> guard[NEW] = (FAULT == from_start -> GUARD - uptime : GUARD)
			:: else -> guard[NEW] = (FAULT == takes_unused || LIMIT == stranger -> 0 : GUARD)
			fi;
			unseen = false; uptime = 0

		:: !(unseen && HERE == NEW) && (owner[HERE] == FREE || owner[HERE] == ATTEMPT(c)) ->
			printf("client %d writes its key on server %d; guard %d\n", c, HERE, guard[HERE]);
			owner[HERE] = ATTEMPT(c); life[HERE] = TTL;
			i = (guard[HERE] == 0 -> PLAIN : GUARDED);
			select (left : 1 .. TTL);
			if
			:: receive(i, left)
			:: answer[c] == 0 -> answer[c] = i; worth[c] = left
			:: printf("the answer is lost\n")
			fi

		:: answer[c] != 0 ->
			printf("client %d gets a late answer\n", c);
			receive(answer[c], worth[c]); answer[c] = 0; worth[c] = 0

		:: printf("client %d ends its attempt and releases\n", c);
			deadline[c] = 0; answer[c] = 0; worth[c] = 0;
			for (i : OLD .. NEW) {
				if
				:: owner[i] == ATTEMPT(c) -> owner[i] = FREE; life[i] = 0
				:: else
				fi
			}
		fi;
		settle()
	}
	od
}

active proctype world() {
	do
	:: atomic {
		if
#ifdef KILLED
		/* Every connection breaks, so the clients treat it as a restart. */
		:: !IN_USE(OLD) ->
			printf("the address moves, and the old server is killed\n");
			if
			:: LIMIT == survivor && !unseen -> owner[OLD] = owner[NEW]; life[OLD] = life[NEW]; guard[OLD] = guard[NEW]; server[1] = OLD
			:: else
			fi;
			select (uptime : 0 .. GUARD);
			owner[NEW] = FREE; life[NEW] = 0; guard[NEW] = 0; unseen = true
#else
		/* The guard starts at first contact. At once is the earliest, and so the worst. */
		:: !IN_USE(OLD) && (!GOAL || GOAL == after_move || GOAL == failover) ->
			printf("the address moves\n");
			d_step {
				SWAP(owner[OLD], owner[NEW]); SWAP(life[OLD], life[NEW]); SWAP(guard[OLD], guard[NEW]);
				if
				:: LIMIT == moved_back && moved
				:: else -> owner[NEW] = FREE; life[NEW] = 0; guard[NEW] = (FAULT == short_guard -> GUARD : HORIZON)
				fi;
				for (i : 0 .. CLIENTS - 1) {
					server[i] = OLD; dialled[i] = OLD
				}
				moved = LIMIT == moved_back
			}

		:: GOAL != first_use && GOAL != failover -> printf("the new server restarts\n"); owner[NEW] = FREE; life[NEW] = 0; guard[NEW] = HORIZON
#endif

		:: d_step {
				uptime = (unseen -> MIN(uptime + 1, GUARD) : 0);
				for (i : 0 .. 1) { /* Each server, and each client. */
					COUNT_DOWN(life[i]);
					owner[i] = (life[i] == 0 -> FREE : owner[i]);
					COUNT_DOWN(guard[i]);
					COUNT_DOWN(horizon[i]);
					COUNT_DOWN(offered[i]);
					dialled[i] = (offered[i] == 0 -> 0 : dialled[i]);
					COUNT_DOWN(outlast[i]);
					COUNT_DOWN(deadline[i]);
					COUNT_DOWN(worth[i]);
					answer[i] = (worth[i] == 0 -> 0 : answer[i])
				}
				printf("tick\n")
			}
		fi;
		settle()
	}
	od
}
