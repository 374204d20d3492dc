//! Edits of the kinds that a performance engineer tries. Each keeps the program's result to the last bit.

pub struct Improvement {
    pub program: &'static str,
    pub title: &'static str,
    pub file: &'static str,
    pub replacements: &'static [(&'static str, &'static str)],
}

pub static ALL: [Improvement; 10] = [
    Improvement {
        program: "bzip2",
        title: "Compare eight bytes at once",
        file: "blocksort.c",
        replacements: &[(
            r#"AssertD ( i1 != i2, "mainGtU" );"#,
            "unsigned long one, other;
             __builtin_memcpy(&one, block + i1, 8);
             __builtin_memcpy(&other, block + i2, 8);
             if (one != other) return __builtin_bswap64(one) > __builtin_bswap64(other);",
        )],
    },
    Improvement {
        program: "bzip2",
        title: "Move to front by the C library",
        file: "compress.c",
        replacements: &[(
            "while ( rll_i != rtmp ) {",
            "if (rll_i != rtmp) {
               ryy_j = __builtin_memchr(yy + 2, rll_i, 254);
               __builtin_memmove(yy + 3, yy + 2, ryy_j - (yy + 2));
               yy[2] = rtmp;
               rtmp = rll_i;
             }
             while (0) {",
        )],
    },
    Improvement {
        program: "lame",
        title: "Use AVX2 in one function",
        file: "libmp3lame/vbrquantize.c",
        replacements: &[("\ncalc_sfb_noise_x34(", "\n__attribute__((target(\"avx2\"))) calc_sfb_noise_x34(")],
    },
    Improvement {
        program: "minisat2",
        title: "Prefetch the next clause",
        file: "minisat/core/Solver.cc",
        replacements: &[(
            "Lit blocker = i->blocker;",
            "Lit blocker = i->blocker;\nif (i + 1 != end) __builtin_prefetch(ca.lea(i[1].cref));",
        )],
    },
    Improvement {
        program: "minisat2",
        title: "Swap without a branch",
        file: "minisat/core/Solver.cc",
        replacements: &[(
            "if (c[0] == false_lit)",
            "c[0] = toLit(toInt(c[0]) ^ toInt(c[1]) ^ toInt(false_lit));\nc[1] = false_lit;\nif (false)",
        )],
    },
    Improvement {
        program: "glpk",
        title: "Select without branches",
        file: "src/simplex/spxchuzc.c",
        replacements: &[(
            "if (l[k] == u[k])",
            "if (list != NULL) {
               int unused;
               eps = tol + tol1 * fabs(c[k]);
               int rises = (d[j] <= -eps) & !flag[j];
               int falls = (d[j] > -eps) & (d[j] >= eps) & (!!flag[j] | (l[k] == -DBL_MAX));
               int is_eligible = (l[k] != u[k]) & (rises | falls);
               int *places[2] = { &unused, list + num + 1 };
               *places[is_eligible] = j;
               num += is_eligible;
               continue;
             }
             if (l[k] == u[k])",
        )],
    },
    Improvement {
        program: "glpk",
        title: "Gather without branches",
        file: "src/misc/fvs.c",
        replacements: &[(
            "{  if (-eps < vec[j] && vec[j] < +eps)",
            "{  int unused_index;
                double unused_value;
                int is_kept = !(fabs(vec[j]) < eps);
                int *indices[2] = { &unused_index, ind + nnz + 1 };
                double *values[2] = { vec + j, &unused_value };
                *indices[is_kept] = j;
                *values[is_kept] = 0.0;
                nnz += is_kept;
                continue;
                if (0)",
        )],
    },
    Improvement {
        program: "lapack",
        title: "Unroll and jam a product",
        file: "BLAS/SRC/dgemm.f",
        replacements: &[
            (
                "DO 80 L = 1,K",
                "DO L = 1,K-1,2
                      TEMP = ALPHA*B(L,J)
                      TEMP2 = ALPHA*B(L+1,J)
                      DO I = 1,M
                      C(I,J) = (C(I,J) + TEMP*A(I,L)) + TEMP2*A(I,L+1)
                      END DO
                  END DO
                  DO 80 L = K-MOD(K,2)+1,K",
            ),
            ("DOUBLE PRECISION TEMP", "DOUBLE PRECISION TEMP2,TEMP"),
        ],
    },
    Improvement {
        program: "lapack",
        title: "Split a loop to vectorise half",
        file: "BLAS/SRC/dsymv.f",
        replacements: &[(
            "DO 50 I = 1,J - 1",
            "DO I = 1,J - 1
                      Y(I) = Y(I) + TEMP1*A(I,J)
                  END DO
                  DO I = 1,J - 1
                      TEMP2 = TEMP2 + A(I,J)*X(I)
                  END DO
                  DO 50 I = 1,0",
        )],
    },
    Improvement {
        program: "lbfgsb",
        title: "Wrap an index without dividing",
        file: "lbfgsb.f",
        replacements: &[("pointr = mod(pointr,m) + 1", "pointr = merge(1, pointr + 1, pointr == m)")],
    },
];
