grep -qx right answer.txt
