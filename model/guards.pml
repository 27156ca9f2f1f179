/*
 * Two clients with different guards. One node restarts, and loses its entries
 * with its keys. Another node, which both clients reach, remembers them. The two
 * clients must never both have a live deadline on the node that restarts.
 *
 * Client 0 has a twin with the same settings, which writes the same entry and takes
 * no lease. Either may write it first at any time, which covers a client that waits
 * until it could lock.
 *
 * With -DMOVES the node does not restart. Its address moves once, and client 0
 * keeps its connection to the old server until it dials again.
 */

#include "common.pml"

#ifdef MOVES
#define LONG     3
#define SHORT    1
#define INTERVAL 2
#define EXTRA    INTERVAL /* How much longer than a guard the node waits. */
#else
#define LONG     4 /* Client 0's guard. */
#define SHORT    2 /* Client 1's. */
#define INTERVAL 1
#define EXTRA    0
#endif
#define OLDEST (LONG + EXTRA) /* Greater ages are all alike. */

/* Faults. */
#define own_guard     1  /* A client applies only its own guard. */
#define old_check_in  2  /* A client relies on a check-in that began before it saw the restart. */
#define short_entry   3  /* An entry lasts as long as the reader's would. */
#define only_later    4  /* The long guard does not apply to a loss with the same date as the entry. */
#define last_written  5  /* Each check-in dates the entry anew. */
#define nodes_date    6  /* A node that has lost the entry dates it anew, and the client's date is not used. */
#define unlisted      7  /* A check-in that holds the entry back still allows deadlines. */
#define first_close   8  /* The entry ends when one of its writers closes. */
#define close_holding 9  /* It ends though its writer has closed with a lease. */
#define from_write    10 /* The entry is dated from its writing, and not from the dial before it. */

/* Limits. */
#define all_forget 1 /* The other node restarts too. */

/* Goals. */
#define long_wait    1 /* Client 1 gets a grant after a restart, while it knows the long guard. */
#define short_wait   2 /* It gets one after only its own guard, once the long entry has lapsed. */
#define earlier_loss 3 /* The same, though it has read a long entry that is newer than the restart. */
#define after_close  4 /* The same, because client 0 has closed. */

#define FREE       0
#define ATTEMPT(c) (c + 1)
#define GUARD(c)   (c == 0 -> LONG : SHORT)

byte owner, life, uptime = OLDEST; /* The node that restarts. */
byte entry, age;                   /* The long one on the other node: its time left, and how old its date is. */
bool wrote, twin_wrote;            /* Its writers that have not closed. */
byte dial;                         /* The age of client 0's last dial, up to INTERVAL. */
bool stranded;                     /* That dial reached the old server. */

byte horizon[CLIENTS], deadline[CLIENTS];
byte longest = SHORT; /* The guard that client 1 applies. */
bool informed = true; /* Its last answered check-in began after the restart. */
byte offered, told;   /* The horizon and the guard in an answer on its way to client 1, */
bool recent;          /* and whether that check-in began after the restart. */

bool begun, knew; /* For goals. */
byte i, left;     /* Scratch: zero between steps. */

#define APPLIES    (entry > 0 && FAULT != own_guard && (FAULT == only_later -> age > uptime : age >= uptime))
#define GUARDED(c) (c == 0 -> uptime < OLDEST : uptime < longest + EXTRA || !informed && FAULT != old_check_in)
#define OVERDUE(c) (EXTRA > 0 && horizon[c] <= GUARD(c)) /* It matters only if the address can move. */

inline write_entry() {
	age = (entry == 0 || FAULT == last_written -> 0 : age);
	entry = (FAULT == short_entry -> SHORT : LONG) + INTERVAL
}

inline settle() {
	d_step {
		entry = (wrote || twin_wrote -> entry : 0);
		if
		:: entry == 0 -> age = 0; wrote = false; twin_wrote = false
		:: else
		fi;
		if
		:: GOAL == long_wait -> begun = longest == LONG && (begun || uptime == 0 && deadline[1] == 0); reached = begun && deadline[1] > 0
		:: GOAL == short_wait ->
			knew = knew || longest == LONG;
			begun = (uptime == 0 -> knew && deadline[1] == 0 : begun);
			reached = begun && uptime == SHORT && deadline[1] > 0
		:: GOAL == earlier_loss || GOAL == after_close ->
			if
			:: GOAL == earlier_loss -> knew = entry > 0 && uptime > 0 && (knew || !informed && !recent)
			:: else -> knew = (uptime == 0 -> entry > LONG : knew)
			fi;
			begun = (uptime == 0 -> deadline[1] == 0 : begun);
			reached = begun && knew && uptime == SHORT && deadline[1] > 0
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
		:: c == 0 && dial < INTERVAL ->
			printf("client 0 checks in\n");
			if
			:: write_entry(); wrote = true; age = (FAULT == from_write -> age : MAX(age, dial))
			:: FAULT == unlisted
			fi;
			select (left : 0 .. LONG + INTERVAL - dial);
			horizon[0] = MAX(horizon[0], left)

#ifdef MOVES
		:: c == 0 ->
			printf("client 0 dials\n");
			deadline[0] = (stranded -> 0 : deadline[0]); dial = 0; stranded = false
#endif

		:: c == 0 && wrote && (deadline[0] == 0 || FAULT == close_holding) ->
			printf("client 0 closes, and another like it may start\n");
			wrote = false; horizon[0] = 0

		:: c == 0 -> printf("the twin checks in\n"); write_entry(); twin_wrote = true

		:: c == 0 && twin_wrote -> printf("the twin closes\n"); twin_wrote = false; wrote = wrote && FAULT != first_close

		:: c == 1 && offered == 0 ->
			printf("a check-in of client 1 runs\n");
			offered = SHORT + INTERVAL; told = (APPLIES -> LONG : SHORT); recent = true

		:: c == 1 && offered > 0 ->
			printf("client 1 gets the answer: guard %d\n", told);
			horizon[1] = offered; longest = told; informed = recent;
			offered = 0; told = 0; recent = false

		:: c == 0 && stranded && (!OVERDUE(0) || deadline[0] > 0) ->
			printf("client 0 writes its key on the old server\n");
			deadline[0] = MIN(LONG, horizon[0])

		:: !(c == 0 && stranded) && (owner == FREE || owner == ATTEMPT(c)) ->
			printf("client %d writes its key\n", c);
			owner = ATTEMPT(c); life = GUARD(c);
			left = ((GUARDED(c) || OVERDUE(c)) && deadline[c] == 0 -> 0 : MIN(life, horizon[c]));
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
		:: EXTRA == 0 || uptime == OLDEST ->
			printf("the node restarts, or its address moves\n");
			owner = FREE; life = 0; uptime = 0; informed = false; recent = false;
			entry = (LIMIT == all_forget -> 0 : entry);
			if
			:: EXTRA > 0 -> stranded = true; deadline[1] = 0 /* moves.pml shows how a deadline is carried over. */
			:: else
			fi

		/* With the client's own date, this would change nothing. */
		:: FAULT == nodes_date && wrote -> printf("the other node loses the entry, and client 0 writes it again\n"); age = 0

		:: d_step {
				uptime = MIN(uptime + 1, OLDEST);
				age = MIN(age + 1, OLDEST);
				dial = MIN(dial + 1, EXTRA);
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
