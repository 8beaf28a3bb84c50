"""A curses menu in a box, whose selection shows only as reverse video."""

import curses

CHOICES = ["staging", "production", "cancel"]


def choose(screen):
    curses.curs_set(0)
    window = curses.newwin(5, 16, 0, 0)
    window.keypad(True)
    window.box()
    place = 0
    while True:
        for index, choice in enumerate(CHOICES):
            window.addstr(1 + index, 2, choice, curses.A_REVERSE if index == place else curses.A_NORMAL)
        key = window.getch()
        if key == ord("\n"):
            return CHOICES[place]
        place = (place + {curses.KEY_DOWN: 1, curses.KEY_UP: -1}.get(key, 0)) % len(CHOICES)


print("chose", curses.wrapper(choose))
