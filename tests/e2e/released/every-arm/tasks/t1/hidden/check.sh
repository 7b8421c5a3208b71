echo '<testsuite>'
for f in part_1 part_2; do cat <<END
<testcase name="$f">$(grep -qx ${f}_done $f || echo "<failure/>")</testcase>
END
done
echo '</testsuite>'
