<testsuite tests="2" failures="0" skipped="0" name="st_suite">
  <testcase classname="sv1" name="sv1_e256-64" time="1.29" />
  <testcase classname="sv1" name="sv1_e2048-64" time="0.73" />
</testsuite>
