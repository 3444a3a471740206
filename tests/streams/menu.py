"""A full-screen program: choose a fruit with the arrows and Enter."""

import curses

FRUITS = ("apple", "kiwi", "lime")


def choose(window):
    chosen = 0
    while True:
        for row, fruit in enumerate(FRUITS):
            window.addstr(row, 0, f"{'>' if row == chosen else ' '} {fruit}")
        if (key := window.getch()) == ord("\n"):
            return FRUITS[chosen]
        chosen = (chosen + (key == curses.KEY_DOWN) - (key == curses.KEY_UP)) % len(FRUITS)


print("chose", curses.wrapper(choose))
