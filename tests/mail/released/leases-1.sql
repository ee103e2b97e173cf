-- pg_dump of the table as 0.1.0 left it: unused, held by a dead run, held, and released.
CREATE TABLE public.publishrace_inbox_leases (
    address text NOT NULL,
    format smallint NOT NULL,
    lease_id text,
    expires_at timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL
);
INSERT INTO public.publishrace_inbox_leases VALUES ('d@example.test', 1, NULL, '-infinity');
INSERT INTO public.publishrace_inbox_leases VALUES ('a@example.test', 1, '73a7938a4a497c5e', '2027-01-04 20:39:59.468333+00');
INSERT INTO public.publishrace_inbox_leases VALUES ('b@example.test', 1, 'df31720c1ba29b5b', '2028-01-05 20:39:58.985015+00');
INSERT INTO public.publishrace_inbox_leases VALUES ('c@example.test', 1, NULL, '2027-01-04 20:39:59.008143+00');
ALTER TABLE ONLY public.publishrace_inbox_leases
    ADD CONSTRAINT publishrace_inbox_leases_pkey PRIMARY KEY (address);
