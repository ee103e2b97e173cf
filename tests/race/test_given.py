def test_each_example_of_a_users_property_starts_afresh(pytester):
    pytester.makepyfile("""
        import smtplib

        import httpx
        import psycopg
        import pytest
        from hypothesis import given, settings, strategies as st

        few = settings(max_examples=5, derandomize=True, database=None)

        @few
        @given(n=st.integers(1, 9))
        def test_state(race, race_db, orchestrator, mail_server, inbox_lease, n):
            race_db.execute("CREATE TABLE t AS SELECT 0 AS n")
            httpx.post(orchestrator.url, json={"app": "shop"})
            assert len(orchestrator.deploys) == 1
            with smtplib.SMTP(mail_server.host, mail_server.port, "localhost") as smtp:
                smtp.sendmail("app@example.test", inbox_lease.address, "Subject: Hi\\n\\n")
            inbox_lease.assert_exactly_one()

            def add():
                with psycopg.connect(race_db.dsn) as conn:
                    conn.execute("UPDATE t SET n = n + %s", [n])

            def check(run):
                assert race_db.execute("TABLE t").fetchone() == (2 * n,)

            assert race.explore([add] * 2, check=check).complete

        @few
        @given(n=st.integers())
        def test_another_fixture_still_gets_the_warning(race_db, tmp_path, n):
            pass
    """)
    result = pytester.runpytest_subprocess("-p", "no:django")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*test_another_fixture*function-scoped fixture*"])
