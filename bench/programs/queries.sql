-- Fills a table, indexes it, joins it with itself, and groups it.
create table t as with recursive c(i) as (select 1 union all select i+1 from c where i<400000) select i, (i*7919)%10007 k, printf('%x', i*2654435761 % 1000003) s from c;
create index ik on t(k, s);
select count(*), sum(a.i) from t a join t b on a.k=b.k and a.s<b.s where a.i%4=0;
select count(*) from (select s, count(*) from t group by s order by 2);
