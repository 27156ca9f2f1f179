/*
 * Two clients with different guards. One node restarts, and loses its entries
 * with its keys. Another node, which both clients reach, remembers them. The two
 * clients must never both have a live deadline on the node that restarts.
 */

#include "common.pml"

#define LONG     4 /* Client 0's guard. */
#define SHORT    2 /* Client 1's. */
#define INTERVAL 1

/* Faults. */
#define own_guard    1 /* A client applies only its own guard. */
#define old_check_in 2 /* A client relies on a check-in that began before it saw the restart. */
#define short_entry  3 /* An entry lasts as long as the reader's would. */

/* Limits. */
#define all_forget 1 /* The other node restarts too. */

/* Goals. */
#define long_wait  1 /* Client 1 gets a grant after a restart, while it knows the long guard. */
#define short_wait 2 /* It gets one after only its own guard, once the long entry has lapsed. */

#define FREE       0
#define ATTEMPT(c) (c + 1)
#define GUARD(c)   (c == 0 -> LONG : SHORT)

byte owner, life, uptime = LONG; /* The node that restarts. */
byte entry;                      /* Client 0's, on the other node. */

byte horizon[CLIENTS], deadline[CLIENTS];
byte longest = SHORT; /* The guard that client 1 applies. */
bool informed = true; /* Its last answered check-in began after the restart. */
byte offered, told;   /* The horizon and the guard in an answer on its way to client 1, */
bool recent;          /* and whether that check-in began after the restart. */

bool begun, knew; /* For goals. */
byte i, left;     /* Scratch: zero between steps. */

#define GUARDED(c) (c == 0 -> uptime < LONG : uptime < longest || !informed && FAULT != old_check_in)

inline settle() {
	d_step {
		if
		:: GOAL == long_wait -> begun = longest == LONG && (begun || uptime == 0 && deadline[1] == 0); reached = begun && deadline[1] > 0
		:: GOAL == short_wait ->
			knew = knew || longest == LONG;
			begun = (uptime == 0 -> knew && deadline[1] == 0 : begun);
			reached = begun && uptime == SHORT && deadline[1] > 0
		:: else
		fi;
		JUDGE(deadline[0] > 0, deadline[1] > 0);
		i = 0; left = 0
	}
}

active [CLIENTS] proctype client() {
	byte c = _pid;
	do
	:: atomic {
		if
		:: c == 0 ->
			printf("client 0 checks in\n");
			entry = (FAULT == short_entry -> SHORT : LONG) + INTERVAL;
			select (left : 0 .. LONG + INTERVAL);
			horizon[0] = MAX(horizon[0], left)

		:: c == 1 && offered == 0 ->
			printf("a check-in of client 1 runs\n");
			offered = SHORT + INTERVAL; told = (entry > 0 && FAULT != own_guard -> LONG : SHORT); recent = true

		:: c == 1 && offered > 0 ->
			printf("client 1 gets the answer: guard %d\n", told);
			horizon[1] = offered; longest = told; informed = recent;
			offered = 0; told = 0; recent = false

		:: owner == FREE || owner == ATTEMPT(c) ->
			printf("client %d writes its key\n", c);
			owner = ATTEMPT(c); life = GUARD(c);
			left = (GUARDED(c) && deadline[c] == 0 -> 0 : MIN(life, horizon[c]));
			deadline[c] = MAX(deadline[c], left)

		:: owner == ATTEMPT(c) -> printf("client %d releases\n", c); deadline[c] = 0; owner = FREE; life = 0
		fi;
		settle()
	}
	od
}

active proctype world() {
	do
	:: atomic {
		if
		:: printf("the node restarts\n");
			owner = FREE; life = 0; uptime = 0; informed = false; recent = false;
			entry = (LIMIT == all_forget -> 0 : entry)

		:: d_step {
				uptime = MIN(uptime + 1, LONG);
				COUNT_DOWN(life);
				owner = (life == 0 -> FREE : owner);
				COUNT_DOWN(entry);
				COUNT_DOWN(offered);
				told = (offered == 0 -> 0 : told); recent = recent && offered > 0;
				for (i : 0 .. CLIENTS - 1) {
					COUNT_DOWN(horizon[i]);
					COUNT_DOWN(deadline[i])
				}
				printf("tick\n")
			}
		fi;
		settle()
	}
	od
}
