from support.conformance import Confines, Runs


class TestBubblewrap(Confines):
    name = "bubblewrap"


class TestUnconfined(Runs):
    name = "none"
