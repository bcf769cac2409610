"""Does the verdict tell honest models from gamed ones, and does `auto` earn a pass?"""
