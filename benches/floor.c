/* The least that a durable chain of steps can cost: one synced SQLite commit for each.
 *   floor set|exec|flushed COUNT [LAST]
 * An `exec` step runs /bin/true, and a `flushed` one also flushes this filesystem.
 * LAST is a program to run after the chain. Given again, it goes on where it was. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <spawn.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void run(char *program) {
    char *words[] = {program, NULL};
    pid_t child;
    int status;
    if (posix_spawn(&child, program, NULL, NULL, words, environ) || waitpid(child, &status, 0) < 0 || status)
        errx(1, "%s has failed", program);
}

static sqlite3_stmt *prepare(sqlite3 *journal, const char *sql) {
    sqlite3_stmt *statement;
    if (sqlite3_prepare_v2(journal, sql, -1, &statement, NULL)) errx(1, "%s", sqlite3_errmsg(journal));
    return statement;
}

int main(int count, char **words) {
    sqlite3 *journal;
    const char *setup = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE IF NOT EXISTS ended (step INTEGER PRIMARY KEY)";
    if (count < 3) errx(2, "usage: floor set|exec|flushed COUNT [LAST]");
    if (sqlite3_open("floor.db", &journal) || sqlite3_exec(journal, setup, NULL, NULL, NULL))
        errx(1, "%s", sqlite3_errmsg(journal));

    sqlite3_stmt *newest = prepare(journal, "SELECT max(step) FROM ended");
    sqlite3_step(newest);
    int ended = sqlite3_column_int(newest, 0);
    sqlite3_finalize(newest);

    int here = open(".", O_RDONLY | O_CLOEXEC);
    sqlite3_stmt *end = prepare(journal, "INSERT INTO ended DEFAULT VALUES");
    for (int steps = atoi(words[2]); ended < steps; ended++) {
        if (strcmp(words[1], "set")) run("/bin/true");
        if (!strcmp(words[1], "flushed") && syncfs(here)) err(1, "syncfs");
        if (sqlite3_step(end) != SQLITE_DONE || sqlite3_reset(end)) errx(1, "%s", sqlite3_errmsg(journal));
    }
    sqlite3_finalize(end);
    close(here);
    if (count > 3) run(words[3]);
    return sqlite3_close(journal);
}
