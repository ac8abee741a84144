/* A Level Zero driver that passes every call on to the Python mock.
 *
 * build.py writes tables.h, which applies FORWARD and FILL to everything in the DDI headers. Python is reached through
 * its stable ABI by name, so that one library serves both a Python process and a program that has no interpreter.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <wchar.h>

#include "headers.h"

#define PYTHON(result, name, ...) ((result (*)(__VA_ARGS__))dlsym(RTLD_DEFAULT, #name))

static int (*python_is_running)(void);
static void *address_of; /* The function of that name in serve.py; NULL if the mock did not start. */
static void *loader;

static int start_python(void) {
    /* Global, since extension modules expect to find the interpreter's symbols in the process. */
    if (!dlsym(RTLD_DEFAULT, "Py_IsInitialized") && !dlopen(PYTHON_LIBRARY, RTLD_NOW | RTLD_GLOBAL)) {
        fprintf(stderr, "l0metrics bridge: this program needs a Python that has a shared library: %s\n", dlerror());
        return 0;
    }
    python_is_running = PYTHON(int, Py_IsInitialized, void);
    if (!python_is_running()) {
        /* The name leads Python to its virtual environment. The 0 leaves signals to the program. */
        wchar_t *name = PYTHON(wchar_t *, Py_DecodeLocale, const char *, size_t *)(PYTHON_EXECUTABLE, NULL);
        PYTHON(void, Py_SetProgramName, wchar_t *)(name);
        PYTHON(void, Py_InitializeEx, int)(0);
        PYTHON(void *, PyEval_SaveThread, void)();
    }
    return 1;
}

static void start(void) {
    loader = dlopen("libze_loader.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!loader || !start_python())
        return;
    int gil = PYTHON(int, PyGILState_Ensure, void)();
    void *runpy = PYTHON(void *, PyImport_ImportModule, const char *)("runpy");
    void *names = PYTHON(void *, PyObject_CallMethod, void *, char *, char *, ...)(runpy, "run_path", "s", SERVE);
    if (names)
        address_of = PYTHON(void *, PyDict_GetItemString, void *, const char *)(names, "address_of");
    else
        PYTHON(void, PyErr_Print, void)();
    PYTHON(void, PyGILState_Release, int)(gil);
}

static ze_result_t prepare(ze_api_version_t version, void *table) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!table)
        return ZE_RESULT_ERROR_INVALID_NULL_POINTER;
    if (ZE_MAJOR_VERSION(version) != ZE_MAJOR_VERSION(ZE_API_VERSION_CURRENT))
        return ZE_RESULT_ERROR_UNSUPPORTED_VERSION;
    pthread_once(&once, start);
    return address_of ? ZE_RESULT_SUCCESS : ZE_RESULT_ERROR_UNINITIALIZED;
}

/* The mock's function for a slot, or NULL to leave the slot alone.
 *
 * The tables of an older API version are shorter, and the headers do not say where they end. But a loader exports
 * just the functions that its tables hold.
 */
static void *find(const char *name, ze_api_version_t version) {
    if (version < ZE_API_VERSION_CURRENT && !dlsym(loader, name))
        return NULL;
    int gil = PYTHON(int, PyGILState_Ensure, void)();
    void *number = PYTHON(void *, PyObject_CallFunction, void *, const char *, ...)(address_of, "s", name);
    void *address = NULL;
    if (number) {
        address = PYTHON(void *, PyLong_AsVoidPtr, void *)(number);
        PYTHON(void, Py_DecRef, void *)(number);
    } else {
        PYTHON(void, PyErr_Print, void)();
    }
    PYTHON(void, PyGILState_Release, int)(gil);
    return address;
}

/* C++ libraries in a Python process release their handles at exit, when the interpreter has gone. */
#define FORWARD(name, parameters, arguments)                                                \
    static ze_result_t (*mock_##name) parameters;                                           \
    static ze_result_t forward_##name parameters {                                          \
        return python_is_running() ? mock_##name arguments : ZE_RESULT_ERROR_UNINITIALIZED; \
    }

#define FILL(slot, name)                      \
    if ((mock_##name = find(#name, version))) \
        table->slot = forward_##name;

#define TABLE(getter, type, slots)                              \
    ze_result_t getter(ze_api_version_t version, type *table) { \
        ze_result_t result = prepare(version, table);           \
        if (result == ZE_RESULT_SUCCESS) {                      \
            slots                                               \
        }                                                       \
        return result;                                          \
    }

#include "tables.h"
