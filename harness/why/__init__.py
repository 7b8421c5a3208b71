"""`pairtrial why` tests a change on the runs that an arm lost, against a control that goes live with it."""
